//! `streamgauge prices update`: replaces a catalog file with a download, if that loads.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::{Request, Uri, header};
use jiff::Timestamp;

use crate::{
    config::{CatalogData, parse_http_url},
    http_client::{self, BodyError, HttpClient, Options},
    report::text::counted,
    tls,
};

const TIMEOUT: Duration = Duration::from_mins(1);
const MAX_REDIRECTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// Where to get the genai-prices data
    #[arg(long, default_value = genai_prices::REMOTE_DATA_URL)]
    url: String,
    /// The file to create or replace
    #[arg(long, value_name = "FILE")]
    to: PathBuf,
}

pub fn run(Args { url, to }: Args) -> Result<()> {
    let catalog = update(&url, &to).with_context(|| format!("{} was not changed", to.display()))?;
    let models = counted(catalog.model_count() as u64, "model");
    let next_step = "Name it as `catalog_file`, and send SIGHUP to a running server.";
    Ok(writeln!(io::stdout(), "{} now lists {models}. {next_step}", to.display())?)
}

fn update(url: &str, path: &Path) -> Result<CatalogData> {
    let url = parse_http_url(url).map_err(|error| anyhow!("--url: {error}"))?;
    // The rest of the URL may hold a token.
    let host = url.host().unwrap_or_default().to_owned();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let download = runtime.block_on(async {
        tokio::time::timeout(TIMEOUT, download(url)).await.map_err(|_| anyhow!("it took over {TIMEOUT:?}"))?
    });
    runtime.shutdown_background();
    let bytes = download.with_context(|| format!("cannot download from {host}"))?;
    let catalog = CatalogData::parse(&bytes, path, Timestamp::now())
        .map_err(|cause| anyhow!("cannot use the download from {host}: {cause}"))?;
    replace(path, &bytes).context("cannot write it")?;
    Ok(catalog)
}

async fn download(mut url: Uri) -> Result<Bytes> {
    let tls = tls::client_builder().with_root_certificates(tls::system_roots()).with_no_client_auth();
    let client = HttpClient::new(Options { tls: Some(tls), ..Options::default() });
    for _ in 0..=MAX_REDIRECTS {
        let user_agent = concat!("streamgauge/", env!("CARGO_PKG_VERSION"));
        let response =
            client.send(Request::get(&url).header(header::USER_AGENT, user_agent).body(Bytes::new())?).await?;
        let status = response.status();
        if let Some(location) = response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
            url = redirect_target(&url, location.to_str()?)?;
            continue;
        }
        ensure!(status.is_success(), "it answered {status}");
        return http_client::read_body(response.into_body(), CatalogData::MAX_BYTES).await.map_err(
            |error| match error {
                BodyError::TooLarge => anyhow!(CatalogData::too_large()),
                BodyError::Broken(error) => anyhow!("it is cut short: {}", error.root_cause()),
            },
        );
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

fn redirect_target(from: &Uri, location: &str) -> Result<Uri> {
    let scheme = from.scheme_str().unwrap_or_default();
    let authority = from.authority().map_or("", |authority| authority.as_str());
    let target = if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else {
        location.to_owned()
    };
    let target = parse_http_url(&target).map_err(|error| anyhow!("it redirects to a {error}"))?;
    ensure!(scheme == "http" || target.scheme_str() == Some("https"), "it redirects from https to http");
    Ok(target)
}

/// A reader sees the old file or the new one, whole, even after a crash. A symbolic link keeps pointing at it.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&path).ok();
    ensure!(old.as_ref().is_none_or(fs::Metadata::is_file), "it is not a file");
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    // A temporary file is private, but the server often runs as another user.
    file.as_file().set_permissions(old.map_or(Permissions::from_mode(0o644), |old| old.permissions()))?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_never_gives_up_tls() {
        let target =
            |location| redirect_target(&Uri::from_static("https://a.test:8/x/y"), location).map(|to| to.to_string());
        assert_eq!(target("/z?v=2").unwrap(), "https://a.test:8/z?v=2");
        assert_eq!(target("//b.test/z").unwrap(), "https://b.test/z");
        assert_eq!(target("http://b.test/z").unwrap_err().to_string(), "it redirects from https to http");
    }
}
