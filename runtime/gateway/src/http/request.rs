//! Which requests stay with the host that their connection was allowed for.

use hyper::header::{HOST, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Version};
use runtier_policy::Name;

/// The name in the `Host` headers, if there is exactly one.
pub fn host_in<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Option<Name> {
    let (Some(value), None) = (values.next(), values.next()) else {
        return None;
    };
    let text = str::from_utf8(value).ok()?;
    let (name, port) = text.split_once(':').unwrap_or((text, ""));
    Name::parse(name).filter(|_| port.bytes().all(|byte| byte.is_ascii_digit()))
}

pub fn admit<B>(
    request: &mut Request<B>,
    host: &Name,
    has_secrets: bool,
) -> Result<(), &'static str> {
    let headers = request.headers().get_all(HOST);
    let in_headers =
        (headers.iter().next()).map(|_| host_in(headers.iter().map(|it| it.as_bytes())));
    let in_target = (request.uri().authority())
        .map(|authority| host_in([authority.as_str().as_bytes()].into_iter()));
    let required = if request.version() == Version::HTTP_2 {
        &in_target
    } else {
        &in_headers
    };
    let is_other = |name: &Option<Name>| name.as_ref() != Some(host);
    if required.is_none() || in_headers.iter().chain(&in_target).any(is_other) {
        return Err("a request names another host than its connection");
    }
    if request.method() == Method::CONNECT {
        return Err("CONNECT could lead anywhere");
    }
    if has_secrets
        && ["TRACE", "TRACK"]
            .iter()
            .any(|it| it.eq_ignore_ascii_case(request.method().as_str()))
    {
        return Err("TRACE would send the secret back");
    }
    // After a switch to HTTP/2, requests could name any host.
    let upgrades = request.headers().get_all(UPGRADE);
    if !(upgrades.iter()).all(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        request.headers_mut().remove(UPGRADE);
        request.extensions_mut().remove::<OnUpgrade>();
    }
    Ok(())
}
