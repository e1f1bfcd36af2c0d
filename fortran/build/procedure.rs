//! What a call of the table is in Fortran.

use dunlin_abi::{Abi, Call, Direction, Parameter};

#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// `mpif.h` has the same procedures.
    Mpi,
    F08,
}

pub struct Procedure<'a> {
    pub abi: &'a Abi,
    pub call: &'a Call,
    pub binding: Binding,
}

/// The chapters that only C has.
const OF_C: [&str; 3] = ["15", "98", "99"];
/// The kinds of parameter that cross from C to Fortran.
const CROSSING: [&str; 3] = ["FORTRAN_HANDLE", "FORTRAN_STATUS", "HANDLE_NUMBER"];

pub fn all(abi: &Abi, binding: Binding) -> impl Iterator<Item = Procedure<'_>> {
    abi.calls.iter().map(move |call| Procedure { abi, call, binding }).filter(Procedure::exists)
}

impl Procedure<'_> {
    fn exists(&self) -> bool {
        let Call { name, chapter, parameters, .. } = self.call;
        let is_of_c = OF_C.contains(&&chapter[..2]) && *name != "MPI_Pcontrol"
            || parameters.iter().any(|it| CROSSING.contains(&it.kind.name))
            || ["_c2f", "_toint", "_c2f08", "_f082c"].iter().any(|end| name.ends_with(end))
            || name.starts_with("MPIX_") && !chapter.starts_with("21");
        let converts_status = name.ends_with("_f2f08") || name.ends_with("_f082f");
        let is_here = if self.binding == Binding::Mpi { !self.is_large() } else { !self.is_narrow() };
        (converts_status || !is_of_c) && is_here
    }

    pub fn is_large(&self) -> bool {
        self.call.name.ends_with("_c")
    }

    /// Whether it is one of MPI-1's, in which addresses and attributes are default integers.
    pub fn is_narrow(&self) -> bool {
        let name = self.call.name;
        self.call.chapter.starts_with("17")
            || name.starts_with("MPI_Attr_")
            || name.starts_with("MPI_Keyval_")
    }

    /// Whether Fortran has this parameter, as it does not those of `main`.
    pub fn has(&self, parameter: &Parameter) -> bool {
        let takes_main = self.call.parameters.first().is_some_and(|first| first.name == "argc");
        !(takes_main && ["argc", "argv"].contains(&parameter.name))
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.call.parameters.iter().filter(|it| self.has(it))
    }

    /// Whether it ends with `ierror`. If not, it is a function, or `MPI_Pcontrol`.
    pub fn has_error(&self) -> bool {
        self.call.returns == "int" && !self.call.variadic
    }

    /// Whether its buffers come as descriptors.
    pub fn takes_sections(&self) -> bool {
        self.binding == Binding::F08 && self.call.parameters.iter().any(|it| it.is("BUFFER"))
    }

    /// The standard's name of the specific procedure.
    pub fn specific_name(&self) -> String {
        let suffix = match self.binding {
            Binding::Mpi => "",
            Binding::F08 if self.takes_sections() => "_f08ts",
            Binding::F08 => "_f08",
        };
        format!("{}{suffix}", self.call.name)
    }

    /// The name of its type, if it is a handle.
    pub fn handle_type(&self, parameter: &Parameter) -> Option<&'static str> {
        Some(parameter.element_type()).filter(|name| self.abi.kind_of(name) == Some("handle"))
    }

    /// The name of its type, if it is a procedure.
    pub fn callback_type(&self, parameter: &Parameter) -> Option<&'static str> {
        let name = parameter.element_type().trim_end_matches([' ', '*']);
        self.abi.kind_of(name).filter(|kind| kind.ends_with("callback")).map(|_| name)
    }

    /// The request that it makes.
    pub fn new_request(&self) -> Option<&Parameter> {
        self.parameters().find(|it| it.is("REQUEST") && it.direction == Direction::Out)
    }

    /// Whether MPI may use its buffers after it has returned, with no request to say for how long.
    pub fn keeps_buffers(&self) -> bool {
        let is_one_sided = self.call.chapter.starts_with("12") && self.new_request().is_none();
        is_one_sided || self.call.name.contains("attach") || self.call.chapter.starts_with("04")
    }

    /// Whether MPI may use a buffer, or its address, after the call has returned.
    pub fn outlasts(&self) -> bool {
        self.new_request().is_some()
            || self.keeps_buffers()
            || self.takes_addresses()
            || self.call.int_form().ends_with("_begin")
    }

    /// To any other procedure gfortran passes a copy of a section such as `a(:)%x`, which is gone when the call returns.
    pub fn is_bind_c(&self) -> bool {
        self.takes_sections() && self.outlasts()
    }

    /// Whether only a buffer's address matters.
    pub fn takes_addresses(&self) -> bool {
        let name = self.call.int_form();
        ["MPI_Get_address", "MPI_Free_mem", "MPI_Win_detach"].contains(&name) || name.ends_with("_end")
    }
}
