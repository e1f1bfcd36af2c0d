//! The tables, parsed.

type Text = &'static str;

pub struct Abi {
    pub constants: Vec<Constant>,
    pub types: Vec<Type>,
    pub calls: Vec<Call>,
}

pub struct Constant {
    pub name: Text,
    pub c_type: Text,
    pub value: Text,
}

pub struct Type {
    pub name: Text,
    pub kind: Text,
    pub definition: Text,
}

pub struct Call {
    pub name: Text,
    /// The Rust function behind it, as a path from the crate's root.
    pub body: Option<Text>,
    pub kind: Kind,
    pub returns: Text,
    /// Without the `...` of a variadic call.
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    pub chapter: Text,
    pub outside_abi: bool,
}

pub struct Parameter {
    pub c_type: Text,
    pub name: Text,
}

/// The `kind` column, which the crate's documentation explains.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Running,
    Collective,
    Anytime,
    Tool,
    Value,
}

impl Abi {
    pub fn read() -> Self {
        let constants = rows(include_str!("../abi/constants.tsv"))
            .map(|[name, c_type, value]| Constant { name, c_type, value })
            .collect();
        let types = rows(include_str!("../abi/types.tsv"))
            .map(|[name, kind, definition, _size, _offset]| Type { name, kind, definition })
            .collect();
        let mut calls: Vec<_> = rows(include_str!("../abi/functions.tsv")).map(Call::parse).collect();
        for index in 0..calls.len() {
            let int_form = calls.iter().find(|call| call.name == calls[index].int_form());
            calls[index].body = calls[index].body.or(int_form.and_then(|call| call.body));
        }
        Self { constants, types, calls }
    }

    pub fn constant(&self, name: &str) -> Text {
        self.constants.iter().find(|constant| constant.name == name).expect("a listed constant").value
    }

    pub fn constants_of(&self, c_type: &str) -> impl Iterator<Item = &Constant> {
        self.constants.iter().filter(move |constant| constant.c_type == c_type)
    }

    pub fn kind_of(&self, c_type: &str) -> Option<Text> {
        self.types.iter().find(|row| row.name == c_type).map(|row| row.kind)
    }
}

impl Type {
    /// A callback's return type, and its parameters in parentheses.
    pub fn signature(&self) -> (Text, Text) {
        self.definition.split_once(' ').expect("a callback's signature")
    }
}

impl Call {
    fn parse([name, body, kind, returns, types, names, chapter, note]: [Text; 8]) -> Self {
        let kind = match kind {
            "" => Kind::Running,
            "collective" => Kind::Collective,
            "anytime" => Kind::Anytime,
            "tool" => Kind::Tool,
            "value" => Kind::Value,
            _ => panic!("{name} has the kind {kind:?}; use collective, anytime, tool, value or nothing"),
        };
        let parameters = (types.split(';').zip(names.split(';')))
            .filter(|(_, name)| !name.is_empty())
            .map(|(c_type, name)| Parameter { c_type, name })
            .collect();
        Self {
            name,
            body: Some(body).filter(|body| !body.is_empty()),
            kind,
            returns,
            parameters,
            variadic: types.ends_with("..."),
            chapter,
            outside_abi: note == "outside the ABI",
        }
    }

    /// The name without its `_c` or `_x`.
    pub fn int_form(&self) -> Text {
        self.name.strip_suffix("_c").or(self.name.strip_suffix("_x")).unwrap_or(self.name)
    }
}

fn rows<const COLUMNS: usize>(table: Text) -> impl Iterator<Item = [Text; COLUMNS]> {
    table.lines().skip(1).map(|line| {
        let cells: Vec<_> = line.split('\t').collect();
        cells.try_into().unwrap_or_else(|_| panic!("this row does not have {COLUMNS} columns: {line}"))
    })
}
