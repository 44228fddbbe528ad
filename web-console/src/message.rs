//! The page layout of the payloads that a request asks to sign.

use askama::Template;
use manyseal_charter::{Payload, Payloads};
use manyseal_content::{
    Body, Content, Format, Label, TextSegment, Value, format_hex_lines, split_segments,
};
use manyseal_identity::Digest;

use crate::markup::escape_untrusted;

/// The size budget of a page, unless the reader requests the full view. A truncated page offers no
/// approval.
const PREVIEW_BUDGET: usize = 48 << 10;
/// The budget costs of a row in addition to its text, of a batch item, and of a hexadecimal byte.
const ROW_COST: usize = 48;
const ITEM_COST: usize = 512;
const BYTE_COST: usize = 4;
/// More rows would take a browser minutes to render, so the full view shows such a message as text.
const MAX_ROWS: usize = 10_000;
/// The minimum row limit of each message in a large batch.
const MIN_ROWS: usize = 32;

#[derive(Template)]
#[template(path = "message.html")]
struct MessageTemplate<'a> {
    /// The message's number in its batch, starting at 1.
    item_number: Option<usize>,
    content: &'a Content,
    len: usize,
    hash: Digest,
    rendering: BodyRendering<'a>,
    has_hidden: bool,
}

#[derive(Template)]
#[template(path = "mu.html")]
struct MuTemplate {
    item_number: Option<usize>,
    mu: String,
}

/// The payloads that fit on the page.
pub(crate) struct PayloadLayout<'a> {
    pub payloads: Vec<RenderedPayload<'a>>,
    pub is_truncated: bool,
}

pub(crate) struct RenderedPayload<'a> {
    pub html: String,
    pub context: SigningContext<'a>,
}

/// The FIPS 204 context string of a payload.
#[derive(PartialEq)]
pub(crate) enum SigningContext<'a> {
    Empty,
    Text(&'a str),
    /// The hexadecimal form of a context that is not UTF-8.
    Hex(String),
    /// The payload is μ, which does not reveal the context.
    Unknown,
}

impl<'a> SigningContext<'a> {
    fn from_bytes(context: &'a [u8]) -> Self {
        match str::from_utf8(context) {
            Ok("") => Self::Empty,
            Ok(text) => Self::Text(text),
            Err(_) => Self::Hex(hex::encode(context)),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum PayloadView {
    /// Shows at most `PREVIEW_BUDGET`.
    Preview,
    Full,
}

impl<'a> PayloadLayout<'a> {
    pub(crate) fn new(payloads: &'a Payloads, view: PayloadView) -> Self {
        let (remaining, max_rows) = match view {
            PayloadView::Preview => (PREVIEW_BUDGET, None),
            PayloadView::Full => (usize::MAX, Some((MAX_ROWS / payloads.len()).max(MIN_ROWS))),
        };
        let mut budget = RenderBudget { remaining, is_exhausted: false, has_hidden: false };
        let mut rendered = Vec::new();
        for (payload, n) in payloads.iter().zip(1..) {
            if n > 1 && budget.consume_units(ITEM_COST) < ITEM_COST {
                break;
            }
            let item_number = payloads.batch_len().map(|_| n);
            rendered.push(match payload {
                Payload::Mu(mu) => RenderedPayload {
                    html: MuTemplate { item_number, mu: hex::encode(mu) }.to_string(),
                    context: SigningContext::Unknown,
                },
                Payload::Message { message, context } => {
                    let content = manyseal_content::decode_message(message);
                    RenderedPayload {
                        html: MessageTemplate::new(
                            item_number,
                            message,
                            &content,
                            max_rows,
                            &mut budget,
                        )
                        .to_string(),
                        context: SigningContext::from_bytes(context),
                    }
                }
            });
        }
        Self { payloads: rendered, is_truncated: budget.is_exhausted }
    }
}

enum BodyRendering<'a> {
    Rows(Vec<FieldRow<'a>>),
    Text(&'a str),
    Hex(Vec<String>),
}

struct FieldRow<'a> {
    depth: usize,
    label: RowLabel<'a>,
    /// The CSS class of the value.
    css_class: &'static str,
    value: std::borrow::Cow<'a, str>,
}

enum RowLabel<'a> {
    Key(&'a str),
    /// The number of an item in a list, starting at 1.
    ItemNumber(usize),
}

struct RenderBudget {
    remaining: usize,
    is_exhausted: bool,
    has_hidden: bool,
}

impl RenderBudget {
    fn consume_units(&mut self, cost: usize) -> usize {
        let granted = cost.min(self.remaining);
        self.remaining -= granted;
        self.is_exhausted |= granted < cost;
        granted
    }

    fn truncate_text<'a>(&mut self, text: &'a str) -> &'a str {
        let text = &text[..text.floor_char_boundary(self.consume_units(text.len()))];
        self.has_hidden |=
            split_segments(text).any(|segment| matches!(segment, TextSegment::Hidden(_)));
        text
    }
}

impl<'a> MessageTemplate<'a> {
    fn new(
        item_number: Option<usize>,
        bytes: &'a [u8],
        content: &'a Content,
        max_rows: Option<usize>,
        budget: &mut RenderBudget,
    ) -> Self {
        let rendering = match &content.body {
            Body::Fields(fields)
                if max_rows.is_some_and(|max| {
                    fields
                        .iter_rows()
                        .nth(if content.format == Format::Json { max } else { MAX_ROWS })
                        .is_some()
                }) && let Ok(text) = str::from_utf8(bytes) =>
            {
                BodyRendering::Text(budget.truncate_text(text))
            }
            Body::Fields(fields) => BodyRendering::Rows(build_rows(fields, content.format, budget)),
            Body::Text(text) => BodyRendering::Text(budget.truncate_text(text)),
            Body::Binary => BodyRendering::Hex(
                format_hex_lines(
                    &bytes[..budget.consume_units(bytes.len() * BYTE_COST) / BYTE_COST],
                )
                .collect(),
            ),
        };
        let has_hidden = std::mem::take(&mut budget.has_hidden);
        Self {
            item_number,
            content,
            len: bytes.len(),
            hash: Digest::compute(bytes),
            rendering,
            has_hidden,
        }
    }
}

fn build_rows<'a>(
    fields: &'a Value,
    format: Format,
    budget: &mut RenderBudget,
) -> Vec<FieldRow<'a>> {
    let has_types = matches!(format, Format::Json | Format::Jwt | Format::SignedJwt);
    let mut rows = Vec::new();
    for row in fields.iter_rows() {
        if budget.consume_units(ROW_COST) < ROW_COST {
            break;
        }
        let label = match row.label {
            Label::Key(key) => RowLabel::Key(budget.truncate_text(key)),
            Label::Index(index) => RowLabel::ItemNumber(index + 1),
        };
        let (css_class, value) = match row.value {
            Value::Text(text) => {
                (if has_types { "string" } else { "plain" }, budget.truncate_text(text).into())
            }
            Value::List(_) | Value::Map(_) => ("container", row.value.to_string().into()),
            literal => ("literal", literal.to_string().into()),
        };
        rows.push(FieldRow { depth: row.depth, label, css_class, value });
    }
    rows
}
