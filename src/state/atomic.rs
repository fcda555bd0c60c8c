//! Replaces a file so that a crash at any moment leaves it whole, old or new.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{XattrFlags, fsetxattr};

use crate::model::Access;

pub const SELINUX_LABEL: &str = "security.selinux";

/// Beside the file, so on its filesystem, and hidden, so that kubelet and systemd pass it over.
pub fn staging_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".nodemend-new");
    path.with_file_name(name)
}

/// New content that is on disk and not yet in place. Dropping it removes it.
pub struct Staged {
    path: PathBuf,
}

impl Staged {
    pub fn write(path: &Path, bytes: &[u8], access: &Access) -> io::Result<Self> {
        let staged = Self { path: path.to_owned() };
        let staging = staging_path(path);
        let _ = fs::remove_file(&staging);
        // `create_new` refuses to follow a symlink that somebody put there.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(staging)?;
        file.write_all(bytes)?;
        fchown(&file, Some(access.uid), Some(access.gid))?;
        file.set_permissions(Permissions::from_mode(access.mode))?;
        if let Some(label) = &access.selinux_label {
            fsetxattr(&file, SELINUX_LABEL, label.as_bytes(), XattrFlags::empty())?;
        }
        file.sync_all()?;
        Ok(staged)
    }

    /// A symlink at the path is replaced, not followed.
    pub fn commit(self) -> io::Result<()> {
        fs::rename(staging_path(&self.path), &self.path)?;
        sync_directory_of(&self.path)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(staging_path(&self.path));
    }
}

pub fn replace(path: &Path, bytes: &[u8], access: &Access) -> io::Result<()> {
    Staged::write(path, bytes, access)?.commit()
}

pub fn sync_directory_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(Path::new("/")))?.sync_all()
}
