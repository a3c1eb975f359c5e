//! Which of the two formats a request is in, and which it wants back.

use actix_web::HttpRequest;
use actix_web::http::header::{ACCEPT, HeaderValue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Xml,
}

impl Format {
    /// JSON, unless the `Accept` header ranks XML higher.
    pub fn accepted_by(request: &HttpRequest) -> Self {
        let headers = request.headers().get_all(ACCEPT).filter_map(|header| header.to_str().ok());
        Self::best_of(headers.flat_map(|header| header.split(',')))
    }

    /// Chooses by the highest quality. A tie goes to a range that names a format over a wildcard,
    /// and then to the earlier range.
    fn best_of<'a>(ranges: impl Iterator<Item = &'a str>) -> Self {
        let mut best = Self::Json;
        let mut best_rank = (0.0, true);
        for range in ranges {
            let quality = range.split(';').find_map(|part| part.trim().strip_prefix("q=")?.parse().ok());
            let named = Self::of(range);
            let rank = (quality.unwrap_or(1.0), named.is_some());
            if (named.is_some() || media_type(range).ends_with('*')) && rank > best_rank {
                best = named.unwrap_or(Self::Json);
                best_rank = rank;
            }
        }
        best
    }

    pub(crate) fn of(content_type: &str) -> Option<Self> {
        match media_type(content_type).to_ascii_lowercase().as_str() {
            "application/json" => Some(Self::Json),
            "application/xml" | "text/xml" => Some(Self::Xml),
            _ => None,
        }
    }

    pub(crate) fn content_type(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Json => "application/json;charset=utf-8",
            Self::Xml => "application/xml;charset=utf-8",
        })
    }
}

fn media_type(text: &str) -> &str {
    text.split(';').next().unwrap_or_default().trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn xml_is_chosen_only_where_it_is_preferred() {
        for (accept, expected) in [
            ("", Format::Json),
            ("*/*", Format::Json),
            ("text/html, image/gif, *; q=.2, */*; q=.2", Format::Json),
            ("application/json, application/xml", Format::Json),
            ("application/xml;q=0.5, */*", Format::Json),
            ("application/xml;q=0", Format::Json),
            ("application/xml;q=NaN", Format::Json),
            ("Application/XML", Format::Xml),
            ("*/*, text/xml", Format::Xml),
            ("application/json;q=0.9, application/xml; charset=utf-8", Format::Xml),
        ] {
            assert_eq!(Format::best_of(accept.split(',')), expected, "{accept}");
        }
    }
}
