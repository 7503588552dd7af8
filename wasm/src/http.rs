//! Outgoing `wasi:http`. wasmtime's own client trusts only the public roots, and so not a policy's gateway.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::http::uri::Scheme;
use hyper::{Request, Response, Uri};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::TlsConnector;
use wasmtime_wasi::runtime::spawn;
use wasmtime_wasi_http::io::TokioIo;
use wasmtime_wasi_http::{Error, RequestOptions, Result, WasiBody, WasiHttpHooks};

/// Debian's and Alpine's, then Red Hat's.
const BUNDLES: [&str; 2] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
];

type Pending<T> = Box<dyn Future<Output = Result<T>> + Send>;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

#[derive(Default)]
pub struct Client {}

impl WasiHttpHooks for Client {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        limits: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(Response<WasiBody>, Pending<()>)> {
        Box::new(exchange(request, limits.unwrap_or_default()))
    }
}

/// Also returns the connection's task, which ends when it is dropped.
async fn exchange(
    mut request: Request<WasiBody>,
    limits: RequestOptions,
) -> Result<(Response<WasiBody>, Pending<()>)> {
    let target = std::mem::take(request.uri_mut());
    let stream = within(limits.connect_timeout, connect(&target)).await;
    let stream = TokioIo::new(stream.ok_or(Error::ConnectionTimeout)??);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let connection = spawn(async { Ok(connection.await?) });
    let path = target.path_and_query().map_or("", |it| it.as_str());
    let slash = if path.starts_with('/') { "" } else { "/" };
    *request.uri_mut() =
        (format!("{slash}{path}").parse()).or(Err(Error::HttpRequestUriInvalid))?;
    let response = within(limits.first_byte_timeout, sender.send_request(request)).await;
    let response = response.ok_or(Error::ConnectionReadTimeout)??;
    let response = response.map(|body| paced(body, limits.between_bytes_timeout));
    Ok((response, Box::new(connection)))
}

async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    (tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await).ok()
}

fn paced(body: Incoming, limit: Option<Duration>) -> WasiBody {
    let next = move |mut body: Incoming| async move {
        let frame = within(limit, body.frame()).await;
        let frame = frame.ok_or(Error::ConnectionReadTimeout)?.transpose()?;
        Ok(frame.map(|frame| (frame, body)))
    };
    StreamBody::new(futures::stream::try_unfold(body, next)).boxed_unsync()
}

async fn connect(target: &Uri) -> Result<Box<dyn Stream>> {
    let host = target.host().ok_or(Error::HttpRequestUriInvalid)?;
    let host = host.trim_matches(['[', ']']);
    let is_secure = target.scheme() == Some(&Scheme::HTTPS);
    let usual = if is_secure { 443 } else { 80 };
    let addresses = lookup_host((host, target.port_u16().unwrap_or(usual))).await;
    let addresses = Vec::from_iter(addresses.map_err(|error| Error::DnsError {
        rcode: Some(error.to_string()),
        info_code: None,
    })?);
    let stream = TcpStream::connect(&addresses[..])
        .await
        .map_err(unreached)?;
    stream.set_nodelay(true).map_err(Error::Connect)?;
    if !is_secure {
        return Ok(Box::new(stream));
    }
    let name = ServerName::try_from(host.to_owned()).or(Err(Error::HttpRequestUriInvalid))?;
    Ok(Box::new(
        TLS.connect(name, stream).await.map_err(untrusted)?,
    ))
}

fn unreached(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            Error::DestinationIpUnroutable
        }
        ErrorKind::PermissionDenied => Error::DestinationIpProhibited,
        ErrorKind::TimedOut => Error::ConnectionTimeout,
        _ => Error::Connect(error),
    }
}

fn untrusted(error: io::Error) -> Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => Error::TlsCertificateError,
        Some(_) => Error::Tls(error),
        None => Error::ConnectionTerminated,
    }
}

static TLS: LazyLock<TlsConnector> = LazyLock::new(|| {
    #[expect(
        deprecated,
        reason = "the other provider needs a second library of cryptography"
    )]
    let ring = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(ring.into())
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .with_root_certificates(roots());
    Arc::new(config.with_no_client_auth()).into()
});

/// A file that is named and cannot be read leaves none, since its user may have meant to trust fewer.
fn roots() -> RootCertStore {
    let named = std::env::var_os("SSL_CERT_FILE").filter(|it| !it.is_empty());
    let images = || {
        BUNDLES
            .map(PathBuf::from)
            .into_iter()
            .find(|it| it.exists())
    };
    let Some(bundle) = named.map(PathBuf::from).or_else(images) else {
        return webpki_roots::TLS_SERVER_ROOTS.iter().cloned().collect();
    };
    let (mut roots, found) = (
        RootCertStore::empty(),
        CertificateDer::pem_file_iter(bundle),
    );
    roots.add_parsable_certificates(found.into_iter().flatten().map_while(Result::ok));
    roots
}
