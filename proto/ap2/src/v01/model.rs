//! The models of v0.1, and the check that a body fits one with nothing coerced or left over.

use ca2ad_profile::{
    json::{self, MAX_INT},
    text::quoted,
};
use serde_json::{Map, Value};

use self::{Absent::*, Type::*};
use crate::{Reason, Result, demand, limits, money::Currency, time};

pub(super) struct Model {
    name: &'static str,
    fields: &'static [(&'static str, Type, Absent)],
}

enum Type {
    Text,
    OneOf(&'static [&'static str]),
    Time,
    Flag,
    Integer,
    Number,
    /// A PaymentCurrencyAmount that is exact.
    Money,
    FreeObject,
    AnyJson,
    Object(&'static Model),
    List(&'static Type),
}

/// What a field's absence means.
enum Absent {
    Refused,
    Null,
    /// This JSON. It may not be null.
    Default(&'static str),
    /// This JSON. It may also be null.
    NullOr(&'static str),
    Now,
}

macro_rules! models {
    ($($model:ident $name:literal { $($field:literal $type:expr, $absent:expr;)* })*) => {$(
        pub(super) static $model: Model = Model { name: $name, fields: &[$(($field, $type, $absent),)*] };
    )*};
}

models! {
    INTENT_MANDATE "IntentMandate" {
        "user_cart_confirmation_required" Flag, Default("true");
        "natural_language_description" Text, Refused;
        "merchants" List(&Text), Null;
        "skus" List(&Text), Null;
        "requires_refundability" Flag, NullOr("false");
        "intent_expiry" Time, Refused;
    }
    CART_MANDATE "CartMandate" {
        "contents" Object(&CART_CONTENTS), Refused;
        "merchant_authorization" Text, Null;
    }
    CART_CONTENTS "CartContents" {
        "id" Text, Refused;
        "user_cart_confirmation_required" Flag, Refused;
        "payment_request" Object(&REQUEST), Refused;
        "cart_expiry" Time, Refused;
        "merchant_name" Text, Refused;
    }
    PAYMENT_MANDATE "PaymentMandate" {
        "payment_mandate_contents" Object(&PAYMENT_CONTENTS), Refused;
        "user_authorization" Text, Null;
    }
    PAYMENT_CONTENTS "PaymentMandateContents" {
        "payment_mandate_id" Text, Refused;
        "payment_details_id" Text, Refused;
        "payment_details_total" Object(&ITEM), Refused;
        "payment_response" Object(&RESPONSE), Refused;
        "merchant_agent" Text, Refused;
        "timestamp" Time, Now;
    }
    REQUEST "PaymentRequest" {
        "method_data" List(&Object(&METHOD)), Refused;
        "details" Object(&DETAILS), Refused;
        "options" Object(&OPTIONS), Null;
        "shipping_address" Object(&ADDRESS), Null;
    }
    METHOD "PaymentMethodData" {
        "supported_methods" Text, Refused;
        "data" FreeObject, NullOr("{}");
    }
    DETAILS "PaymentDetailsInit" {
        "id" Text, Refused;
        "display_items" List(&Object(&ITEM)), Refused;
        "shipping_options" List(&Object(&SHIPPING)), Null;
        "modifiers" List(&Object(&MODIFIER)), Null;
        "total" Object(&ITEM), Refused;
    }
    ITEM "PaymentItem" {
        "label" Text, Refused;
        "amount" Money, Refused;
        "pending" Flag, Null;
        "refund_period" Integer, Default("30");
    }
    AMOUNT "PaymentCurrencyAmount" {
        "currency" Text, Refused;
        "value" Number, Refused;
    }
    SHIPPING "PaymentShippingOption" {
        "id" Text, Refused;
        "label" Text, Refused;
        "amount" Money, Refused;
        "selected" Flag, NullOr("false");
    }
    MODIFIER "PaymentDetailsModifier" {
        "supported_methods" Text, Refused;
        "total" Object(&ITEM), Null;
        "additional_display_items" List(&Object(&ITEM)), Null;
        "data" AnyJson, Null;
    }
    OPTIONS "PaymentOptions" {
        "request_payer_name" Flag, NullOr("false");
        "request_payer_email" Flag, NullOr("false");
        "request_payer_phone" Flag, NullOr("false");
        "request_shipping" Flag, NullOr("true");
        "shipping_type" OneOf(&["shipping", "delivery", "pickup"]), Null;
    }
    RESPONSE "PaymentResponse" {
        "request_id" Text, Refused;
        "method_name" Text, Refused;
        "details" FreeObject, Null;
        "shipping_address" Object(&ADDRESS), Null;
        "shipping_option" Object(&SHIPPING), Null;
        "payer_name" Text, Null;
        "payer_email" Text, Null;
        "payer_phone" Text, Null;
    }
    ADDRESS "ContactAddress" {
        "city" Text, Null;
        "country" Text, Null;
        "dependent_locality" Text, Null;
        "organization" Text, Null;
        "phone_number" Text, Null;
        "postal_code" Text, Null;
        "recipient" Text, Null;
        "region" Text, Null;
        "sorting_code" Text, Null;
        "address_line" List(&Text), Null;
    }
}

/// What the examples in the v0.1 document write, and what its models have there.
const MISSPELLINGS: [(&str, &str); 6] = [
    ("required_refundability", "requires_refundability"),
    ("merchant_signature", "merchant_authorization"),
    ("timestamp", "merchant_authorization"),
    ("user_signature_required", "user_cart_confirmation_required"),
    ("payment_details", "payment_mandate_contents"),
    ("creation_time", "user_authorization"),
];

pub(super) fn check(model: &Model, body: &Value) -> Result<()> {
    let (bytes, limit) = (json::to_bytes(body).len(), limits::TOKEN_BYTES);
    demand!(bytes <= limit, Limit, "the {} is {bytes} bytes, over the limit of {limit}", model.name);
    model.check(body, model.name)
}

/// The body with every default and null written out, so that a relay that parses and dumps it changes no hash.
pub(super) fn completed(model: &Model, mut body: Value, now: u64) -> Result<Value> {
    check(model, &body)?;
    model.complete(&mut body, now);
    Ok(body)
}

impl Model {
    fn check(&self, value: &Value, path: &str) -> Result<()> {
        let members =
            value.as_object().ok_or_else(|| Reason::Schema.because(format_args!("{path} is not an object")))?;
        self.refuse_unknown(members, path)?;
        for (name, kind, absent) in self.fields {
            match (members.get(*name), absent) {
                (None, Refused) => return Err(Reason::Schema.because(format_args!("{path}.{name} is missing"))),
                (None, _) | (Some(Value::Null), Null | NullOr(_)) => {}
                (Some(value), _) => kind.check(value, &format!("{path}.{name}"))?,
            }
        }
        Ok(())
    }

    fn refuse_unknown(&self, members: &Map<String, Value>, path: &str) -> Result<()> {
        let names = || self.fields.iter().map(|(name, ..)| *name);
        let describe = |found: &String| {
            let is_meant = |name: &&str| {
                MISSPELLINGS.contains(&(found, name)) || name.replace('_', "").eq_ignore_ascii_case(found)
            };
            match names().find(is_meant) {
                Some(meant) => format!("{} (the model has {meant})", quoted(found)),
                None => quoted(found),
            }
        };
        let unknown = members.keys().filter(|key| names().all(|name| name != *key));
        let unknown: Vec<_> = unknown.take(8).map(describe).collect();
        demand!(unknown.is_empty(), UnknownField, "{path} has no field {}", unknown.join(", "));
        Ok(())
    }

    fn complete(&self, value: &mut Value, now: u64) {
        let Some(members) = value.as_object_mut() else { return };
        for (name, kind, absent) in self.fields {
            let default = || match absent {
                Refused | Null => Value::Null,
                Default(text) | NullOr(text) => text.parse().expect("the defaults are JSON"),
                Now => time::format(now).into(),
            };
            kind.complete(members.entry(*name).or_insert_with(default), now);
        }
    }
}

impl Type {
    fn check(&self, value: &Value, path: &str) -> Result<()> {
        let (fits, expected) = match (self, value) {
            (Object(model), _) => return model.check(value, path),
            (List(kind), Value::Array(items)) => {
                return (0..).zip(items).try_for_each(|(at, item)| kind.check(item, &format!("{path}[{at}]")));
            }
            (Time, Value::String(text)) => return time::parse(path, text).map(drop),
            (Money, _) => {
                AMOUNT.check(value, path)?;
                let currency = value["currency"].as_str().unwrap_or_default().parse::<Currency>();
                let minor = currency.and_then(|unit| unit.minor_units(value["value"].as_f64().unwrap_or_default()));
                return minor.map(drop).map_err(|refusal| refusal.within(path));
            }
            (OneOf(texts), _) => (texts.iter().any(|text| value == text), &*format!("one of {}", texts.join(", "))),
            (List(_), _) => (false, "an array"),
            (Text | Time, _) => (value.is_string(), "a string"),
            (Flag, _) => (value.is_boolean(), "a boolean"),
            // A protobuf Struct turns 30 into 30.0.
            (Integer, _) => {
                (value.as_f64().is_some_and(|n| n.fract() == 0.0 && n.abs() <= MAX_INT as f64), "an integer")
            }
            (Number, _) => (value.is_number(), "a number"),
            (FreeObject, _) => (value.is_object(), "an object"),
            (AnyJson, _) => return Ok(()),
        };
        demand!(fits, Schema, "{path} is not {expected}");
        Ok(())
    }

    fn complete(&self, value: &mut Value, now: u64) {
        match (self, value) {
            (Object(model), value) => model.complete(value, now),
            (List(kind), Value::Array(items)) => items.iter_mut().for_each(|item| kind.complete(item, now)),
            _ => {}
        }
    }
}
