//! Reads and writes NumPy's `.npy` format.

use std::io;

use npyz::{DType, NpyFile, TypeChar, WriteOptions, WriterBuilder};
use rust_decimal::Decimal;

use super::VectorParseError;
use crate::{Amount, Total};

pub(super) fn parse_npy(bytes: &[u8]) -> Result<Vec<Amount>, VectorParseError> {
    check_header(bytes)?;

    let file = NpyFile::new(bytes).map_err(VectorParseError::InvalidNpyData)?;
    if file.shape().iter().filter(|&&len| len != 1).count() > 1 {
        return Err(VectorParseError::MultidimensionalArray(file.shape().into()));
    }
    super::check_value_count(file.len() as usize)?;
    let kind = match file.dtype() {
        DType::Plain(kind) => Some((kind.type_char(), kind.size_field())),
        _ => None,
    };
    let amounts = match kind {
        Some((TypeChar::Float, 8)) => read_amounts(file, Amount::Float),
        Some((TypeChar::Float, 4)) => read_amounts(file, |value: f32| Amount::Float(value.into())),
        Some((TypeChar::Int, 8)) => read_amounts(file, convert_integer::<i64>),
        Some((TypeChar::Int, 4)) => read_amounts(file, convert_integer::<i32>),
        Some((TypeChar::Int, 2)) => read_amounts(file, convert_integer::<i16>),
        Some((TypeChar::Int, 1)) => read_amounts(file, convert_integer::<i8>),
        Some((TypeChar::Uint, 8)) => read_amounts(file, convert_integer::<u64>),
        Some((TypeChar::Uint, 4)) => read_amounts(file, convert_integer::<u32>),
        Some((TypeChar::Uint, 2)) => read_amounts(file, convert_integer::<u16>),
        Some((TypeChar::Uint, 1)) => read_amounts(file, convert_integer::<u8>),
        Some((TypeChar::Bool, 1)) => {
            read_amounts(file, |value: bool| convert_integer(u8::from(value)))
        }
        _ => return Err(VectorParseError::UnsupportedDtype(file.dtype().descr())),
    };
    amounts.map_err(VectorParseError::InvalidNpyData)
}

/// Limits the header's length, its nesting depth and the product of its shape, none of which `npyz`
/// validates.
fn check_header(bytes: &[u8]) -> Result<(), VectorParseError> {
    let header = match bytes.get(6..) {
        Some(&[1, _, a, b, ref rest @ ..]) => rest.get(..u16::from_le_bytes([a, b]).into()),
        Some(&[_, _, a, b, 0, 0, ref rest @ ..]) => rest.get(..u16::from_le_bytes([a, b]).into()),
        _ => None,
    };
    let header = header.ok_or(VectorParseError::InvalidNpyHeader)?;
    let count_bytes =
        |predicate: fn(&u8) -> bool| header.iter().filter(|byte| predicate(byte)).count();
    let is_plain =
        count_bytes(|byte| b"{([".contains(byte)) <= 2 && count_bytes(u8::is_ascii_digit) <= 18;
    if !is_plain {
        return Err(VectorParseError::NotAPlainArray);
    }
    Ok(())
}

fn read_amounts<T: npyz::Deserialize>(
    file: NpyFile<&[u8]>,
    to_amount: impl Fn(T) -> Amount,
) -> io::Result<Vec<Amount>> {
    file.data().map_err(io::Error::other)?.map(|value| value.map(&to_amount)).collect()
}

fn convert_integer<T: Into<Decimal>>(value: T) -> Amount {
    Amount::Decimal(value.into())
}

/// Encodes `total` as float64, or as int64 if `total.decimals` is 0.
pub fn write_npy(total: &Total) -> io::Result<Vec<u8>> {
    fn write_array<T: npyz::AutoSerialize>(
        len: usize,
        values: impl Iterator<Item = T>,
    ) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let options = WriteOptions::new().default_dtype().shape(&[len as u64]);
        let mut writer = options.writer(&mut bytes).begin_nd()?;
        writer.extend(values)?;
        writer.finish().map(|()| bytes)
    }
    match total.decimals {
        0 => write_array(total.units.len(), total.units.iter().copied()),
        _ => write_array(total.units.len(), total.to_floats()),
    }
}
