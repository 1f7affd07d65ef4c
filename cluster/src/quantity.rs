//! Parses and prints Kubernetes quantities, such as `500m` or `1.5Gi`, in exact integer arithmetic.

use std::fmt;

const NANO: i128 = 1_000_000_000;
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// The decimal suffixes, from 10⁻⁹ up in steps of a thousand.
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Binary,
    Decimal,
    Exponent,
}

/// An amount, kept in billionths. It is displayed in Kubernetes' canonical form.
#[derive(Clone, Copy)]
pub struct Quantity {
    pub nanos: i128,
    form: Form,
}

impl Quantity {
    pub fn of(value: &serde_json::Value) -> Option<Self> {
        let text = value
            .as_str()
            .or_else(|| Some(value.as_number()?.as_str()))?;
        let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let (form, factor, power) = match (
            DECIMAL.iter().position(|unit| *unit == suffix),
            BINARY.iter().position(|unit| *unit == suffix),
        ) {
            (Some(place), _) => (Form::Decimal, 1, place as i32 * 3),
            (_, Some(place)) => (Form::Binary, 1024i128.pow(place as u32), 9),
            _ => (
                Form::Exponent,
                1,
                i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?) + 9,
            ),
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}")
            .parse::<i128>()
            .ok()?
            .checked_mul(factor)?;
        let power = power - i32::try_from(fraction.len()).ok()?;
        let scale = 10i128.checked_pow(power.unsigned_abs())?;
        Some(Self {
            nanos: if power < 0 {
                digits.checked_add(scale - 1)? / scale
            } else {
                digits.checked_mul(scale)?
            },
            form,
        })
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduced = |number: i128, base: i128, most: usize| {
            let place = (0..most)
                .take_while(|place| {
                    base.checked_pow(*place as u32)
                        .is_some_and(|unit| number % unit == 0)
                })
                .last()
                .unwrap_or(0);
            (number / base.pow(place as u32), place)
        };
        if self.nanos == 0 {
            return f.write_str("0");
        } else if self.form == Form::Binary
            && self.nanos % NANO == 0
            && self.nanos.abs() >= 1024 * NANO
        {
            let (number, place) = reduced(self.nanos / NANO, 1024, BINARY.len());
            return write!(f, "{number}{}", BINARY[place]);
        }
        match reduced(self.nanos, 1000, DECIMAL.len()) {
            (number, place) if self.form == Form::Exponent && place != 3 => {
                write!(f, "{number}e{}", place as i32 * 3 - 9)
            }
            (number, place) => write!(f, "{number}{}", DECIMAL[place]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_has_one_spelling() {
        let shown = |text: &str| {
            Quantity::of(&text.into()).map_or("?".to_owned(), |quantity| quantity.to_string())
        };
        let written = [
            "1000m", "0.5", "1.5", "1024Mi", "1.5Gi", "20000", "1e3", "1.001", "0.5Ki", "0Gi",
            "lots", "1e99",
        ];
        assert_eq!(
            written.map(shown),
            [
                "1", "500m", "1500m", "1Gi", "1536Mi", "20k", "1e3", "1001m", "512", "0", "?", "?"
            ]
        );
    }
}
