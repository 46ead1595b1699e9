//! Amounts and line-item matching, held against simple models.

use std::collections::BTreeMap;

use ca2ad_ap2::{
    Reason,
    money::{Amount, Currency},
    time,
    v02::{
        Frequency,
        matching::{Requirement, Steps, fits},
    },
};
use proptest::{prelude::*, test_runner::RngSeed};

fn currencies() -> impl Strategy<Value = (Currency, usize)> {
    let known = prop::sample::select(vec![("JPY", 0), ("USD", 2), ("INR", 2), ("KWD", 3), ("CLF", 4)]);
    known.prop_map(|(code, exponent)| (code.parse().unwrap(), exponent))
}

/// As a JSON reader would get it.
fn major(digits: impl std::fmt::Display, decimals: usize) -> f64 {
    serde_json::from_str(&format!("{digits}e-{decimals}")).unwrap()
}

/// Tries every way to give each unit to a requirement.
fn model(units: &[String], requirements: &mut [Requirement]) -> bool {
    let Some((unit, rest)) = units.split_first() else { return requirements.iter().all(|it| it.quantity == 0) };
    (0..requirements.len()).any(|at| {
        if requirements[at].quantity == 0 || !requirements[at].accepts.contains(unit) {
            return false;
        }
        requirements[at].quantity -= 1;
        let fits = model(rest, requirements);
        requirements[at].quantity += 1;
        fits
    })
}

/// The units are as many as the requirements ask for, give or take one.
fn orders() -> impl Strategy<Value = (Vec<String>, Vec<Requirement>)> {
    let requirement = (prop::collection::vec("[a-d]", 0..5), 1..3_u64)
        .prop_map(|(accepts, quantity)| Requirement { accepts, quantity });
    (prop::collection::vec(requirement, 1..5), prop::sample::select(vec![-1, 0, 0, 0, 0, 1])).prop_flat_map(
        |(requirements, extra)| {
            let count = requirements.iter().map(|it| it.quantity as usize).sum::<usize>().saturating_add_signed(extra);
            (prop::collection::vec("[a-d]", count), Just(requirements))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_whole_number_of_minor_units_converts_exactly(
        (currency, exponent) in currencies(),
        minor in prop_oneof![0..10_000_u64, 0..10_u64.pow(15)],
    ) {
        let amount = Amount::from_major(major(minor, exponent), currency);
        prop_assert_eq!(&amount, &Ok(Amount { minor, currency }));
        let shown = amount.unwrap().to_string();
        prop_assert_eq!(shown.split(' ').next().unwrap().parse::<f64>().unwrap(), major(minor, exponent));
        prop_assert_eq!(currency.minor_units(-major(minor, exponent)), Ok(-(minor as i64)));
        prop_assert_eq!(Amount::from_major(-major(minor, exponent), currency).is_ok(), minor == 0);
    }

    #[test]
    fn a_fraction_passes_only_within_a_millionth_of_a_minor_unit(
        (currency, exponent) in currencies(),
        minor in 1..10_000_000_i64,
        // In hundred-millionths.
        error in prop_oneof![-120..=120_i64, -50_000_000..50_000_000_i64],
    ) {
        let converted = currency.minor_units(major(minor * 100_000_000 + error, exponent + 8));
        prop_assert_eq!(converted.map_err(|refusal| refusal.reason), if error.abs() <= 100 { Ok(minor) } else { Err(Reason::Amount) });
    }

    #[test]
    fn no_double_is_taken_for_more_than_it_is((currency, exponent) in currencies(), value in any::<f64>()) {
        if let Ok(minor) = currency.minor_units(value) {
            prop_assert!((minor as f64 - value * 10_f64.powi(exponent as i32)).abs() < 0.3);
        }
    }

    #[test]
    fn matching_agrees_with_trying_every_assignment((units, mut requirements) in orders(), scale in prop_oneof![Just(1), 1..1_u64 << 50]) {
        let expected = model(&units, &mut requirements);
        let mut counted = BTreeMap::new();
        units.into_iter().for_each(|unit| *counted.entry(unit).or_default() += scale);
        requirements.iter_mut().for_each(|requirement| requirement.quantity *= scale);
        prop_assert_eq!(fits(&counted, &requirements, &mut Steps(500)), Ok(expected));
    }
}

#[test]
fn a_large_order_fits_within_the_steps_and_running_out_is_a_refusal() {
    // First fit gives each item to the wrong requirement, and the last one must move them all.
    let id = |at: usize| format!("{at:04}");
    let units = (0..2000).map(|at| (id(at), 7)).collect();
    let accepts = |at| {
        if at == 0 {
            vec![id(0), id(1999)]
        } else if at < 1999 {
            vec![id(at - 1), id(at)]
        } else {
            vec![id(1998)]
        }
    };
    let requirements: Vec<_> = (0..2000).map(|at| Requirement { accepts: accepts(at), quantity: 7 }).collect();
    assert_eq!(fits(&units, &requirements, &mut Steps::default()), Ok(true));
    assert_eq!(fits(&units, &requirements, &mut Steps(5000)).unwrap_err().reason, Reason::Limit);
}

#[test]
fn months_are_calendar_months_with_the_day_clamped() {
    let next = |months, from| {
        time::format(Frequency::Months(months).next_after(time::seconds(time::parse("", from).unwrap())))
    };
    assert_eq!(next(1, "2028-01-31T10:00:00Z"), "2028-02-29T10:00:00Z");
    assert_eq!(next(12, "2028-02-29T10:00:00Z"), "2029-02-28T10:00:00Z");
}
