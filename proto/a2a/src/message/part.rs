//! A part holds one content. One that two readers could take differently is refused.

use serde_json::{Map, Value};

use super::{
    Result,
    fields::{Fields, invalid, text, word},
};
use crate::Shape;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part<'a> {
    Text(&'a str),
    /// In base64, which is not checked.
    Bytes(&'a str),
    Url(&'a str),
    Data(&'a Value),
}

impl<'a> Part<'a> {
    pub(super) fn read(part: Fields<'a>, shape: Shape, metadata: Option<&Map<String, Value>>) -> Result<Self> {
        if shape == Shape::V1 {
            return Self::read_v1(part);
        }
        let (name, content) = part.one_of(&["text", "file", "data"])?;
        if shape == Shape::V03 {
            part.optional("kind", |kind| word(kind, &[name]))?;
        }
        let read = match name {
            "text" => text(content).map(Self::Text),
            "file" => Self::read_file(content, shape),
            _ => Self::read_data(content, shape, metadata),
        };
        read.map_err(|fault| fault.context(name))
    }

    fn read_v1(part: Fields<'a>) -> Result<Self> {
        const STRINGS: [&str; 3] = ["text", "raw", "url"];
        part.texts(&["filename", "mediaType"])?;
        // Null is a value here, and a parser lets it replace the other content.
        if let Some(data) = part.present("data")? {
            for name in STRINGS {
                if part.get(name)?.is_some() {
                    return Err(invalid(format_args!("both {name} and data are given")));
                }
            }
            return Ok(Self::Data(data));
        }
        let (name, content) = part.one_of(&["text", "raw", "url", "data"])?;
        let content = text(content).map_err(|fault| fault.context(name))?;
        Ok(match name {
            "text" => Self::Text(content),
            "raw" => Self::Bytes(content),
            _ => Self::Url(content),
        })
    }

    fn read_file(file: &'a Value, shape: Shape) -> Result<Self> {
        let file = Fields::of(file)?;
        file.texts(&["name", "mimeType"])?;
        let names = if shape == Shape::V03 { ["bytes", "uri"] } else { ["fileWithBytes", "fileWithUri"] };
        let (name, content) = file.one_of(&names)?;
        text(content).map(if name == names[0] { Self::Bytes } else { Self::Url })
    }

    fn read_data(content: &'a Value, shape: Shape, metadata: Option<&Map<String, Value>>) -> Result<Self> {
        let data = if shape == Shape::V03 { content } else { Fields::of(content)?.required("data", Ok)? };
        let members = Fields::of(data)?;
        // SDK 1 unwraps such a part and SDK 0.3 does not, so an object inside would reach some agents unseen.
        let compat = metadata.and_then(|metadata| metadata.get("data_part_compat"));
        match members.0.get("value").filter(|_| compat.is_some_and(|flag| !flag.is_null() && flag != false)) {
            Some(Value::Object(_)) => Err(invalid("data_part_compat wraps an object")),
            Some(_) if members.0.len() > 1 => Err(invalid("data_part_compat wraps a value beside other members")),
            unwrapped => Ok(Self::Data(unwrapped.unwrap_or(data))),
        }
    }
}
