use http::Method;
use percent_encoding::percent_decode;

use crate::wire::dialect::{self, Spelling};

/// However often a backend decodes a path that is forwarded, and whatever it then tidies away, the path keeps its
/// beginning and its end, so it reaches no other route. A fallback's model changes nothing but the model.
pub fn a_listed_path_has_one_meaning(path: &str) {
    for method in [Method::POST, Method::GET, Method::DELETE] {
        let Some(found) = dialect::find(&method, path, Spelling::Exact) else { continue };
        let once: Vec<u8> = percent_decode(path.as_bytes()).collect();
        let decoded = percent_decode(&once).decode_utf8().unwrap();
        assert!(decoded.bytes().all(|byte| byte.is_ascii_graphic() && !br"%\;?#".contains(&byte)), "{path}");
        assert!(decoded.split('/').skip(1).all(|segment| !segment.trim_matches('.').is_empty()), "{path}");
        assert!(decoded.contains("/arn:") || decoded.split('/').count() == path.split('/').count(), "{path}");

        let Some(model) = found.model else { continue };
        let swapped = dialect::find(&method, &model.path_with("m@1+2"), Spelling::Exact).unwrap();
        assert_eq!(swapped.model.unwrap().name(), "m@1+2");
        assert_eq!((swapped.family, swapped.purpose), (found.family, found.purpose));
    }
}
