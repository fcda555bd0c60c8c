//! From the paths on the command line to open files.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Options;
use super::unpack::{Counted, Origin, Reader};

const DEEPEST_DIRECTORY: usize = 64;
const MOST_FILES: usize = 200_000;

#[derive(Default)]
struct Listing {
    /// With its size, if it has one.
    files: Vec<(PathBuf, Option<u64>)>,
    /// By device and inode, because /var/log/containers links to the files in /var/log/pods.
    seen: BTreeSet<(u64, u64)>,
}

impl Listing {
    fn add(&mut self, path: &Path, metadata: &Metadata, depth: usize, reader: &mut Reader<'_>) {
        if !self.seen.insert((metadata.dev(), metadata.ino())) {
            return;
        }
        if !metadata.is_dir() {
            return self
                .files
                .push((path.to_owned(), metadata.is_file().then_some(metadata.len())));
        }
        let name = path.display().to_string();
        if depth > DEEPEST_DIRECTORY {
            return reader.problem(
                &name,
                format!("skipped, being more than {DEEPEST_DIRECTORY} directories deep"),
            );
        }
        let entries = fs::read_dir(path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(|error| reader.problem(&name, error)).unwrap_or_default();
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            if self.files.len() >= MOST_FILES {
                return reader
                    .problem(&name, format!("the rest is skipped, after {MOST_FILES} files"));
            }
            // A link in an unpacked report may point into this machine, and a pipe would block.
            match entry.metadata() {
                Ok(_) if entry.file_name() == ".git" => {}
                Ok(found) if found.is_dir() || found.is_file() => {
                    self.add(&entry.path(), &found, depth + 1, reader)
                }
                Ok(_) => {}
                Err(error) => reader.problem(&entry.path().display().to_string(), error),
            }
        }
    }
}

pub fn read_all(paths: &[PathBuf], options: &Options<'_>, reader: &mut Reader<'_>) {
    let mut listing = Listing::default();
    let mut files_of_each = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            listing.files.push((path.clone(), None));
        } else {
            match fs::metadata(path) {
                Ok(metadata) if listing.seen.contains(&(metadata.dev(), metadata.ino())) => {
                    continue;
                }
                Ok(metadata) => listing.add(path, &metadata, 0, reader),
                Err(error) => reader.problem(&path.display().to_string(), error),
            }
        }
        files_of_each.push((path, std::mem::take(&mut listing.files)));
    }

    let total: Option<u64> =
        files_of_each.iter().flat_map(|(_, files)| files).map(|(_, size)| *size).sum();
    let done = Cell::new(0);
    let count = |length| {
        done.set(done.get() + length);
        (options.progress)(done.get(), total);
        Ok(())
    };
    for (argument, files) in files_of_each {
        let before = reader.results();
        for (path, _) in files {
            let name = name_of(&path);
            if path == Path::new("-") {
                reader.top_level(
                    &mut Counted { inner: io::stdin().lock(), count },
                    &Origin { name: &name, modified: None, file: None },
                );
                continue;
            }
            match File::open(&path) {
                Ok(file) => {
                    let modified = file
                        .metadata()
                        .ok()
                        .and_then(|metadata| Timestamp::from_second(metadata.mtime()).ok());
                    reader.top_level(
                        &mut Counted { inner: file, count },
                        &Origin { name: &name, modified, file: Some(&path) },
                    );
                }
                Err(error) => reader.problem(&name, error),
            }
        }
        if reader.results() == before && (argument.exists() || argument == Path::new("-")) {
            reader.problem(&name_of(argument), "nothing in it is recognised as a log");
        }
    }
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
}
