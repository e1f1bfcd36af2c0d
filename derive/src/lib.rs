//! `#[derive(Element)]`. Use it through the crate `dunlin` or `dunlin-core`.
//!
//! It only lists a struct's generics and fields for the macro `element!`, which makes the implementations and answers for
//! their safety. A derive cannot learn which crate it was imported from, so each has its own.

#![forbid(unsafe_code)]

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, parse_macro_input};

/// For the crate `dunlin`.
#[proc_macro_derive(Element)]
pub fn element(item: TokenStream) -> TokenStream {
    derive(item, quote!(::dunlin))
}

/// For the crate `dunlin-core`.
#[proc_macro_derive(CoreElement)]
pub fn core_element(item: TokenStream) -> TokenStream {
    derive(item, quote!(::dunlin_core))
}

fn derive(item: TokenStream, library: proc_macro2::TokenStream) -> TokenStream {
    let DeriveInput { ident, generics, data, .. } = parse_macro_input!(item);
    let refuse = |reason| Error::new(ident.span(), reason).into_compile_error().into();
    let Data::Struct(data) = data else {
        return refuse("only a struct can be an `Element`; send an enum as an integer, or with `send_serde`");
    };
    if generics.lifetimes().next().is_some() {
        return refuse("an `Element` cannot borrow, since a reference means nothing to another rank");
    }
    let (parameters, arguments, clause) = generics.split_for_impl();
    let bounds = clause.into_iter().flat_map(|clause| &clause.predicates);
    let (fields, types) = (data.fields.members(), data.fields.iter().map(|field| &field.ty));
    quote!(#library::element!(@impl [#parameters] #ident #arguments, [#(#bounds,)*] #(#fields: #types),*);)
        .into()
}
