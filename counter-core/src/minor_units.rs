use crate::{Error, Result};

/// Converts exactly between decimal amounts and the whole minor units that a counter holds.
///
/// ```
/// use counter_core::MinorUnits;
///
/// let cents = MinorUnits::new(2)?;
/// assert_eq!(cents.parse("19.9")?, 1990);
/// assert_eq!(cents.format(-5), "-0.05");
/// assert!(cents.parse("0.001").is_err());
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MinorUnits {
    decimals: usize,
}

impl MinorUnits {
    /// Units of this many decimal places: 2 for cents, 0 for yen.
    ///
    /// # Errors
    /// Past 18, where one whole would not fit in a counter.
    pub fn new(decimals: u8) -> Result<Self> {
        if decimals > 18 {
            let message = format!("{decimals} decimal places were asked for; the limit is 18");
            return Err(Error::invalid(message));
        }
        let decimals = decimals.into();
        Ok(Self { decimals })
    }

    /// The units in an amount such as `"-12.50"`. It never rounds.
    ///
    /// # Errors
    /// If the text is anything but a sign, digits and a point, holds a fraction of a unit, or is
    /// too large.
    pub fn parse(self, amount: &str) -> Result<i64> {
        let wrong = |why: &str| Error::invalid(format!("the amount {amount:?} {why}"));
        let unsigned = amount.strip_prefix(['+', '-']).unwrap_or(amount);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
        if digits.peek().is_none() || !digits.all(|byte| byte.is_ascii_digit()) {
            return Err(wrong("is not a decimal number such as 1234.50"));
        }
        let (fraction, decimals) = (fraction.trim_end_matches('0'), self.decimals);
        if fraction.len() > decimals {
            return Err(wrong(&format!("has more than {decimals} decimal places")));
        }
        let sign = &amount[..amount.len() - unsigned.len()];
        let units = format!("{sign}0{whole}{fraction:0<decimals$}").parse();
        units.map_err(|_| wrong("does not fit in a 64-bit integer"))
    }

    /// The amount, with every decimal place.
    pub fn format(self, units: i64) -> String {
        let sign = if units < 0 { "-" } else { "" };
        let digits = format!("{:01$}", units.unsigned_abs(), self.decimals + 1);
        match digits.split_at(digits.len() - self.decimals) {
            (whole, "") => format!("{sign}{whole}"),
            (whole, fraction) => format!("{sign}{whole}.{fraction}"),
        }
    }
}
