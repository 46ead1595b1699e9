//! Amounts as whole minor units. No sum or comparison ever touches a float.

use std::{fmt, str::FromStr};

use ca2ad_profile::{
    json::{MAX_INT, Members},
    text::quoted,
};
use serde_json::{Value, json};

use crate::{Reason, Refusal, Result, demand};

/// ISO 4217's currencies by the number of their decimals.
const BY_EXPONENT: [(u32, &str); 4] = [
    (0, "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF"),
    (3, "BHD IQD JOD KWD LYD OMR TND"),
    (4, "CLF UYW"),
    (
        2,
        "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BOV BRL BSD BTN BWP BYN BZD CAD CDF CHE \
         CHF CHW CNY COP COU CRC CUC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD \
         HNL HRK HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP \
         MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR \
         SDG SEK SGD SHP SLE SLL SOS SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED \
         VES WST XCD XCG YER ZAR ZMW ZWG ZWL",
    ),
];
/// A double holds any number of this many digits exactly.
const EXACT_DIGITS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Currency {
    code: &'static str,
    exponent: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Amount {
    pub minor: u64,
    pub currency: Currency,
}

impl FromStr for Currency {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self> {
        let find = |&(exponent, codes): &(u32, &'static str)| {
            codes.find(text).map(|at| Self { code: &codes[at..at + 3], exponent })
        };
        let is_code = text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_uppercase());
        is_code.then(|| BY_EXPONENT.iter().find_map(find)).flatten().ok_or_else(|| {
            Reason::Amount.because(format_args!("{} is not an ISO 4217 currency with a minor unit", quoted(text)))
        })
    }
}

impl Currency {
    pub fn code(self) -> &'static str {
        self.code
    }

    /// Shifts the decimal digits of a value in major units. It must be within a millionth of a whole minor unit.
    pub fn minor_units(self, major: f64) -> Result<i64> {
        let digits = major.abs().to_string();
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        let exponent = self.exponent as usize;
        let fraction = format!("{fraction:0<width$}", width = exponent + 6);
        let (kept, rest) = fraction.split_at(exponent);
        let rounds_up = rest.starts_with("999999");
        demand!(
            rounds_up || rest.starts_with("000000") || rest == "000001",
            Amount,
            "{major} is inexact: {} has {exponent} decimals",
            self.code
        );
        let minor = format!("{whole}{kept}").parse::<i64>().ok().filter(|_| whole.len() + exponent <= EXACT_DIGITS);
        let minor = minor.ok_or_else(|| {
            Reason::Amount.because(format_args!("{major:e} {} has more than {EXACT_DIGITS} digits", self.code))
        })? + i64::from(rounds_up);
        Ok(if major < 0.0 { -minor } else { minor })
    }
}

impl Amount {
    /// A total or a budget, which cannot be negative.
    pub fn from_major(major: f64, currency: Currency) -> Result<Self> {
        let minor = u64::try_from(currency.minor_units(major)?);
        let minor = minor.map_err(|_| Reason::Amount.because(format_args!("{major} {} is negative", currency.code)))?;
        Ok(Self { minor, currency })
    }

    /// The minor units under `key`, beside a `currency`.
    pub(crate) fn read(members: Members, key: &str) -> Result<Self> {
        Ok(Self { minor: read_minor(members, key)?, currency: members.text("currency")?.parse()? })
    }

    /// For display beside the exact amount, and never for a sum.
    pub(crate) fn to_major(self) -> f64 {
        self.minor as f64 / f64::from(10_u32.pow(self.currency.exponent))
    }

    pub fn to_value(self) -> Value {
        json!({"amount": self.minor, "currency": self.currency.code})
    }
}

pub(crate) fn read_minor(members: Members, key: &str) -> Result<u64> {
    let number = members.value(key)?.as_f64().filter(|number| number.fract() == 0.0);
    let number = number.ok_or_else(|| members.fault(key, "is not a whole number of minor units"))?;
    demand!((0.0..=MAX_INT as f64).contains(&number), Amount, "{key} is {number:e}, outside 0 to 2^53-1");
    Ok(number as u64)
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Currency { code, exponent } = self.currency;
        let unit = 10_u64.pow(exponent);
        match exponent as usize {
            0 => write!(f, "{} {code}", self.minor),
            width => write!(f, "{}.{:0width$} {code}", self.minor / unit, self.minor % unit),
        }
    }
}
