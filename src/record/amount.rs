//! Reads amounts of dollars as people write them, such as `$1,234.50`.

use super::Usd;

/// No task's review or rework costs more, so a larger amount is a mistake, such as an id in the wrong column.
const MAX_EXTRA_COST: Usd = Usd::from_picos(1_000_000 * 10_i128.pow(12));
const MAX_SHOWN_CHARACTERS: usize = 40;

/// Reads an amount that is not negative. It refuses one in which a comma could be a decimal mark, such as `1,234`.
pub fn parse(text: &str) -> Result<Usd, String> {
    let refusal = |problem: &str| format!("{} {problem}; write dollars as 1234.50 or $1,234.50", shown(text));
    let trimmed = text.trim();
    let number = without_currency(trimmed);
    if trimmed.starts_with(['-', '−', '(']) || number.starts_with(['-', '−', '(']) {
        return Err(refusal("is negative"));
    }
    if number.contains(',') && !has_thousands_separators(number, trimmed.starts_with('$')) {
        let is_numeric = number.bytes().all(|byte| byte.is_ascii_digit() || b",.".contains(&byte));
        return Err(refusal(if is_numeric { "is ambiguous" } else { "is not an amount" }));
    }
    // The parser of decimals would also take underscores.
    let is_plain = number.bytes().all(|byte| byte.is_ascii_digit() || b",.eE+-".contains(&byte));
    let amount = number.replace(',', "").parse().ok().filter(|_| is_plain);
    amount.ok_or_else(|| refusal("is not an amount"))
}

/// Reads the cost outside the model that comes with a verdict.
pub fn parse_extra_cost(text: &str) -> Result<Usd, String> {
    let amount = parse(text)?;
    if amount > MAX_EXTRA_COST {
        return Err(format!("{} is over $1,000,000, which is the most that one task may cost", shown(text)));
    }
    Ok(amount)
}

/// Rewrites an amount with a decimal comma, such as `1.234,50`, for `parse`. Any other text is unchanged.
pub fn with_decimal_point(text: &str) -> String {
    let decimals = without_currency(text.trim()).rsplit_once(',').map_or("", |(_, decimals)| decimals);
    // Three digits could as well be thousands.
    if matches!(decimals.len(), 0 | 3) || !decimals.bytes().all(|byte| byte.is_ascii_digit()) {
        return text.to_owned();
    }
    let swap_marks = |character| match character {
        ',' => '.',
        '.' => ',',
        other => other,
    };
    text.chars().map(swap_marks).collect()
}

fn without_currency(text: &str) -> &str {
    let marks = ["US$", "USD", "usd", "$"];
    let number = marks.into_iter().find_map(|mark| text.strip_prefix(mark).or_else(|| text.strip_suffix(mark)));
    number.unwrap_or(text).trim()
}

/// True if the commas of `number` can only separate thousands. A single comma needs a decimal point or a leading dollar
/// sign to show that.
fn has_thousands_separators(number: &str, has_dollar_sign: bool) -> bool {
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let groups: Vec<_> = whole.split(',').collect();
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    is_grouped && !decimals.contains(',') && (groups.len() > 2 || !decimals.is_empty() || has_dollar_sign)
}

fn shown(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(MAX_SHOWN_CHARACTERS).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_as_people_write_them() {
        for text in ["1234.5", "$1,234.50", " $ 1,234.50 ", "1,234.50 USD", "US$1234.50", "1.2345e3"] {
            assert_eq!(parse(text).unwrap().to_string(), "1234.5", "{text}");
        }
        for (text, amount) in [("$1,234", "1234"), ("1,234,567", "1234567"), ("0", "0"), (".5", "0.5")] {
            assert_eq!(parse(text).unwrap().to_string(), amount, "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (texts, problem) in [
            (&["1,234", "4,50", "1.234,50", "$0,500", "12,34.50", ",234.50", "$1,2345"][..], "is ambiguous"),
            (&["-1", "-$1", "$-1", "($4.50)", "-0.0000000000001"], "is negative"),
            (&["", "$", "four", "4.50 EUR", "€4", "1_000", "1 234", "1.2.3", "NaN", "1e99", "4k"], "is not an amount"),
            (&["1000000.01", "1e12"], "is over $1,000,000"),
        ] {
            for text in texts {
                let error = parse_extra_cost(text).unwrap_err();
                assert!(error.contains(problem), "{error}");
            }
        }
    }

    #[test]
    fn a_decimal_comma_is_rewritten_only_where_it_is_certain() {
        let rewritten = ["4,50", "1.234,5 $", "1,234", "1,234.50", "4.50"].map(with_decimal_point);
        assert_eq!(rewritten, ["4.50", "1,234.5 $", "1,234", "1,234.50", "4.50"]);
    }
}
