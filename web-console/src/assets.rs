//! Styles, scripts and images, which are embedded in the binary.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse,
    http::header::{self, EntityTag, IfNoneMatch},
    web,
};

use crate::ConsoleError;

#[derive(rust_embed::Embed)]
#[folder = "assets"]
struct Assets;

pub(crate) async fn serve_asset(
    file: web::Path<String>,
    request: HttpRequest,
) -> Result<HttpResponse, ConsoleError> {
    let asset = Assets::get(&file).ok_or_else(ConsoleError::new_page_not_found)?;
    let tag = EntityTag::new_strong(hex::encode(asset.metadata.sha256_hash()));
    let is_cached =
        matches!(request.get_header(), Some(IfNoneMatch::Items(tags)) if tags.contains(&tag));
    let mut response = if is_cached { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response.insert_header(header::ETag(tag)).insert_header((header::CACHE_CONTROL, "no-cache"));
    Ok(response.content_type(asset.metadata.mimetype()).body(asset.data.into_owned()))
}
