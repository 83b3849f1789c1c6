//! Reads numbers and booleans with or without quotes, and names in any letter case, since templates
//! and people write them in all these ways.
//!
//! Each value is judged inside a visitor, because only there does an error get its key and line.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::EnumAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Unexpected};

use crate::logging::{LogFormat, LogLevel};
use crate::pipeline::UnwindMode;

pub trait Scalar: de::DeserializeOwned {
    const EXPECTED: &str = "a name";

    /// `text` is in lower case. Unless a type says otherwise, it is the name of a variant.
    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        Self::deserialize(text.into_deserializer())
    }
}

impl Scalar for LogFormat {}
impl Scalar for LogLevel {}
impl Scalar for UnwindMode {}

impl Scalar for u32 {
    const EXPECTED: &str = "a whole number";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        // Some readers of YAML take 010 for 8, and others for 10.
        let number = text.parse().ok().filter(|_| text == "0" || !text.starts_with('0'));
        number.ok_or_else(|| E::invalid_value(Unexpected::Str(text), &Self::EXPECTED))
    }
}

impl Scalar for bool {
    const EXPECTED: &str = "true or false";

    fn from_text<E: de::Error>(text: &str) -> Result<Self, E> {
        match text {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(E::invalid_value(Unexpected::Str(text), &Self::EXPECTED)),
        }
    }
}

struct Visitor<T>(PhantomData<T>);

impl<'de, T: Scalar> de::Visitor<'de> for Visitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(T::EXPECTED)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        T::from_text(&text.trim().to_lowercase())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        T::from_text(&number.to_string())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        T::from_text(&value.to_string())
    }

    /// YAML can also give a variant as a tag, as in `!warn`.
    fn visit_enum<A: de::EnumAccess<'de>>(self, tagged: A) -> Result<T, A::Error> {
        T::deserialize(EnumAccessDeserializer::new(tagged))
    }
}

struct Lenient<T>(T);

impl<'de, T: Scalar> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        one(from).map(Self)
    }
}

pub fn one<'de, D: Deserializer<'de>, T: Scalar>(from: D) -> Result<T, D::Error> {
    from.deserialize_any(Visitor(PhantomData))
}

pub fn optional<'de, D: Deserializer<'de>, T: Scalar>(from: D) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(from)?.map(|Lenient(value)| value))
}

pub fn list<'de, D: Deserializer<'de>, T: Scalar>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Vec::deserialize(from)?.into_iter().map(|Lenient(value)| value).collect())
}
