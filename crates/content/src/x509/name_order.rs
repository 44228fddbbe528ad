//! The one exception to strict DER: the order of attributes within a component of a name.
//!
//! Some authorities leave that set unsorted, and a certificate must repeat its issuer's name byte
//! for byte. The order has no meaning, so fields give the sorted name, and reordering it cannot
//! evade a rule. An extra field gives the bytes, so that different messages have different fields.

use der::{
    Decode, Encode,
    asn1::{Any, SetOfVec},
};

use super::{Fields, Result, decode_strict_der};
use crate::Value;

/// Decodes the SEQUENCE `der` strictly, apart from the order within its names. `name_fields` gives
/// each name's index in the sequence, and the field that is returned if that name is not sorted.
pub(super) fn decode_with_unsorted_names<T: for<'a> Decode<'a, Error = der::Error> + Encode>(
    der: &[u8],
    name_fields: &[(usize, &'static str)],
) -> Result<(T, Fields)> {
    let mut elements: Vec<Any> = decode_strict_der(der)?;
    let mut name_encodings = Fields::new();
    for &(index, field) in name_fields {
        let name = elements.get_mut(index).ok_or("the structure lacks required fields")?;
        // The attributes stay opaque, so sorting repairs nothing else.
        let sorted = Any::encode_from(&name.decode_as::<Vec<SetOfVec<Any>>>()?)?;
        if sorted != *name {
            name_encodings.push((field, Value::from_bytes_as_hex(&name.to_der()?)));
            *name = sorted;
        }
    }
    Ok((decode_strict_der(&elements.to_der()?)?, name_encodings))
}
