//! Builds each contender, and gives the command that starts it.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

const JAVA_CLIENT: &str = "5.5.1";

/// A path in the benchmark's own folder.
pub(super) fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn execute(command: &mut Command) -> Result<()> {
    // Standard output is for the results.
    let status = command.stdout(io::stderr()).status().with_context(|| format!("{command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub(super) fn java(cache: &Path, scratch: &Path) -> Result<Vec<OsString>> {
    let (classes, class_path) = (cache.join("java"), java_class_path(cache)?);
    execute(
        Command::new("javac")
            .args(["--release", "25", "-cp", &class_path, "-d"])
            .arg(&classes)
            .args(
                ["Peer", "Turn", "Script", "Meter"]
                    .map(|name| source(&format!("peers/java/{name}.java"))),
            ),
    )?;
    let words = [
        "java",
        "-XX:+UseParallelGC",
        "-Xms512m",
        "-Xmx512m",
        // The client's logs go under the home folder.
        &format!("-Duser.home={}", scratch.display()),
        "-Drocketmq.client.logLevel=ERROR",
        "-Drocketmq.log.level=error",
        "-cp",
        &format!("{}:{class_path}", classes.display()),
        "Peer",
    ];
    Ok(words.map(OsString::from).into())
}

/// The client's jars alone, as an application would have them.
fn java_class_path(cache: &Path) -> Result<String> {
    let file = cache.join(format!("java-{JAVA_CLIENT}.classpath"));
    if !file.exists() {
        execute(
            Command::new("mvn")
                .current_dir(source("peers/java"))
                .args(["--batch-mode", "--quiet"])
                .arg(format!("-Drocketmq.version={JAVA_CLIENT}"))
                .arg(format!("-Dmdep.outputFile={}", file.display()))
                .arg("org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath"),
        )?;
    }
    Ok(fs::read_to_string(file)?)
}

pub(super) fn go(cache: &Path) -> Result<Vec<OsString>> {
    let program = cache.join("go-peer");
    execute(
        Command::new("go")
            .current_dir(source("peers/go"))
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program),
    )?;
    Ok(vec![program.into()])
}

fn cargo_build(folder: &str) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(source(folder)).args(["build", "-q"]);
    command
}

pub(super) fn rust(cache: &Path) -> Result<Vec<OsString>> {
    let target = cache.join("rust");
    execute(cargo_build("peers/rust").args(["--release", "--target-dir"]).arg(&target))?;
    Ok(vec![target.join("release/rust-peer").into()])
}

/// Builds one of our programs in the runner's own profile, and so beside it.
pub(super) fn ours(program: &str, options: &[&str]) -> Result<PathBuf> {
    let profile = (!cfg!(debug_assertions)).then_some("--release");
    execute(cargo_build("").args(["--bin", program]).args(options).args(profile))?;
    Ok(env::current_exe()?.with_file_name(program))
}
