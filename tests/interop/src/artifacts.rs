//! Resolves Apache's jars and compiles the peer, once per cache.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, Result, Version};

const POM: &str = include_str!("../pom.xml");
const BUILD_CLASSPATH: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath";

#[derive(Hash)]
struct Class {
    name: &'static str,
    since: Version,
    source: &'static str,
}

macro_rules! class {
    ($name:literal, $since:ident) => {
        Class {
            name: $name,
            since: Version::$since,
            source: include_str!(concat!("../java/", $name, ".java")),
        }
    };
}

const MAINS: &[Class] = &[class!("Launcher", V4_5), class!("Peer", V4_5), class!("RsaKey", V4_5)];

/// The peer's operations. A later class may replace those of an earlier one.
const MODULES: &[Class] = &[
    class!("Admin", V4_5),
    class!("Reader", V4_5),
    class!("Sender", V4_5),
    class!("Load", V4_5),
    class!("Golden", V4_5),
    class!("RequestReply", V4_9),
    class!("Replicas", V5),
    class!("Admin5", V5),
];

fn available(classes: &[Class], version: Version) -> impl Iterator<Item = &Class> {
    classes.iter().filter(move |class| class.since <= version)
}

/// The names of the classes that serve the peer's operations.
pub(crate) fn peer_modules(version: Version) -> impl Iterator<Item = &'static str> {
    available(MODULES, version).map(|class| class.name)
}

/// The cache's folder, and the lock that gives the right to change it.
fn open_cache() -> Result<(PathBuf, File)> {
    let cache = match env::var_os("RMQ_INTEROP_CACHE") {
        Some(folder) => std::path::absolute(folder)?,
        None => Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/interop"),
    };
    fs::create_dir_all(&cache)?;
    // One lock for all versions, since Maven does not lock its own repository.
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?;
    Ok((cache, lock))
}

/// The class path of the servers, the client and the peer.
pub(crate) fn class_path(version: Version) -> Result<String> {
    let (cache, _lock) = open_cache()?;
    let resolved = cached(&cache, version, POM, |folder| resolve(folder, version))?;
    let jars = fs::read_to_string(resolved.join("classpath"))?;
    let classes =
        cached(&cache, version, (POM, MAINS, MODULES), |folder| compile(folder, version, &jars))?;
    Ok(format!("{}:{jars}", classes.display()))
}

/// The class path of a peer with the module `Grpc`.
pub(crate) fn grpc_class_path() -> Result<String> {
    const COPY: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy";
    const CLIENT: &str = "-Dartifact=org.apache.rocketmq:rocketmq-client-java:5.2.2";
    const GRPC: Class = class!("Grpc", V5);
    let rest = class_path(GRPC.since)?;
    let (cache, _lock) = open_cache()?;
    let folder = cached(&cache, GRPC.since, (CLIENT, &rest, GRPC), |folder| {
        let args = ["--batch-mode", "--quiet", "-DoutputDirectory=.", CLIENT, COPY];
        run(Command::new("mvn").current_dir(folder).args(args))?;
        fs::write(folder.join("Grpc.java"), GRPC.source)?;
        let args = ["--release", "25", "-cp", &format!("*:{rest}"), "Grpc.java"];
        run(Command::new("javac").current_dir(folder).args(args)).map(drop)
    })?;
    // The client's jar holds all that it needs, and must come first.
    Ok(format!("{0}:{0}/*:{rest}", folder.display()))
}

/// The folder that `build` fills from `inputs`. It appears whole or not at all.
fn cached(
    cache: &Path,
    version: Version,
    inputs: impl Hash,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let folder = cache.join(format!("{version}-{:016x}", hasher.finish()));
    if !folder.exists() {
        let draft = tempfile::tempdir_in(cache)?;
        build(draft.path())?;
        fs::rename(draft.keep(), &folder)?;
    }
    Ok(folder)
}

fn resolve(folder: &Path, version: Version) -> Result<()> {
    fs::write(folder.join("pom.xml"), POM)?;
    run(Command::new("mvn")
        .current_dir(folder)
        .args(["--batch-mode", "--quiet", "-Dmdep.outputFile=classpath"])
        .arg(format!("-Drocketmq.version={version}"))
        .args((version >= Version::V5).then_some("-Pproxy"))
        .arg(BUILD_CLASSPATH))
    .map(drop)
}

fn compile(folder: &Path, version: Version, jars: &str) -> Result<()> {
    let mut javac = Command::new("javac");
    javac.current_dir(folder);
    javac.args(["--release", "25", "-cp", jars]);
    for class in available(MAINS, version).chain(available(MODULES, version)) {
        let file = format!("{}.java", class.name);
        fs::write(folder.join(&file), class.source)?;
        javac.arg(file);
    }
    run(&mut javac).map(drop)
}

/// Runs a program to its end, and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().map_err(|error| Error::program(&name, &error.to_string()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy_owned(output.stdout));
    }
    let printed = [output.stdout, output.stderr].concat();
    Err(Error::program(&name, &String::from_utf8_lossy(&printed)))
}
