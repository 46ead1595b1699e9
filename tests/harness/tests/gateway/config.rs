//! The command line and the config file.

use std::{fs, process::Command};

use ca2ad_tests::{Exit, Process, ca2a_gateway, temp_dir};

use crate::assert_has;

/// The first example of the manual.
fn example() -> &'static str {
    include_str!("../../../../docs/gateway.md").split("```").find_map(|block| block.strip_prefix("toml\n")).unwrap()
}

async fn check(config: impl AsRef<[u8]>) -> Exit {
    let folder = temp_dir();
    fs::write(folder.path().join("gateway.toml"), config).unwrap();
    Process::run(Command::new(ca2a_gateway()).arg("check-config").arg(folder.path().join("gateway.toml"))).await
}

#[tokio::test]
async fn the_manuals_config_loads_however_it_was_saved() {
    for text in [example().to_owned(), format!("\u{feff}{}", example().replace('\n', "\r\n"))] {
        let exit = check(text).await;
        assert_eq!(
            (exit.code, exit.stdout.as_str()),
            (Some(0), "ok: serves [\"search\"] on 127.0.0.1:8080\n"),
            "{exit:?}"
        );
    }
}

#[tokio::test]
async fn a_bad_config_exits_1_and_names_the_cause() {
    let changed = |from, to| example().replace(from, to);
    let extended = |more| format!("{}{more}\n", example());
    let cases = [
        (changed("plain = \"refuse\"", ""), "say what becomes of requests without cA2A"),
        (changed("plain", "plian"), "line 3: unknown field `plian`"),
        (changed("plain = ", "plain =\u{a0}"), "the invisible character U+00A0"),
        (changed("http://127.0.0.1", "http://192.0.2.1"), "must be a loopback one"),
        (changed("9999", "9999/a2a"), "paths belong in [[routes]]"),
        (changed("\"/\"", "\"a2a\""), "route 1: 'a2a' is not a path"),
        (changed("\"/\"", "\"/ca2a/task\""), "a path of the gateway's own"),
        (changed("[\"search\"]", "[]"), "needs capabilities or skills"),
        (extended("versions = [\"2.0\"]"), "a version is"),
        (extended("[[routes]]\njsonrpc = \"/b\"\nskills = { find = \"search\" }"), "an earlier route has 'search'"),
        (extended("[[routes]]\njsonrpc = \"/\"\ncapabilities = [\"b\"]"), "the same path and tenant"),
        (extended("[limits]\nclient_time = \"0s\""), "above zero"),
        (extended("[limits]\nbody_bytes = 7000000"), "body_bytes must be from 1"),
        (extended("[limits]\nbuffered_bytes = 1000"), "at least body_bytes"),
        (extended("[limits]\nsource_percent = 0"), "from 1 to 100"),
        (format!("proxies = [\"10.0.0.0/33\"]\n{}", example()), "'10.0.0.0/33' is no IP address"),
        (extended("[tls]\ncertificate = \"a.pem\"\nkey = \"a.key\""), "a.pem: cannot be read"),
        (extended("[tls]\ncertificate = \"a\"\nkey = \"a\"\nrequire_client_certificate = true"), "needs tls.client_ca"),
    ];
    for (config, cause) in cases {
        let exit = check(config).await;
        assert_eq!(exit.code, Some(1), "{cause}");
        assert_has(&exit.stderr, cause);
    }
    assert_has(&check(b"\xff\xfel\0").await.stderr, "save it as UTF-8");
}

#[tokio::test]
async fn bad_usage_exits_2() {
    for arguments in [&[][..], &["--listen"], &["check-config"]] {
        assert_eq!(Process::run(Command::new(ca2a_gateway()).args(arguments)).await.code, Some(2));
    }
}
