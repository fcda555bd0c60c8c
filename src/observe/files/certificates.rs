//! Finds the certificates that kubelet and the control plane use. No key is kept.

use std::path::{Path, PathBuf};

use super::configuration::absolute;
use super::disk::Disk;
use crate::formats::certificate;
use crate::formats::control_plane::{self, Input};
use crate::formats::kubeconfig::{self, CertificateSource, Kubeconfig};
use crate::model::{
    CertificateFile, CertificateRole, Kubelet, Manifest, Mount, PodName, StaticPods,
};

fn read_kubeconfig(disk: &mut Disk, path: &Path) -> Option<Kubeconfig> {
    kubeconfig::read(path, disk.read(path).content?.bytes()).ok()
}

fn from_file(disk: &mut Disk, path: &Path, role: CertificateRole) -> Option<CertificateFile> {
    let file = disk.read(path);
    let certificate = certificate::read(file.content?.bytes()).ok()?;
    let (path, modified_at) = (file.path, file.modified_at);
    Some(CertificateFile {
        path,
        line: None,
        role,
        rotates: false,
        read_at_start_by: Vec::new(),
        modified_at,
        certificate,
    })
}

/// `on_host` translates a path that the kubeconfig names.
fn from_kubeconfig(
    disk: &mut Disk,
    kubeconfig: &Path,
    source: CertificateSource,
    role: CertificateRole,
    on_host: impl Fn(&Path) -> Option<PathBuf>,
) -> Option<CertificateFile> {
    match source {
        CertificateSource::File { path, .. } => from_file(disk, &on_host(&path)?, role),
        CertificateSource::Embedded { pem, line } => Some(CertificateFile {
            path: kubeconfig.to_owned(),
            line: Some(line),
            role,
            rotates: false,
            read_at_start_by: Vec::new(),
            modified_at: disk.stat(kubeconfig).modified_at,
            certificate: certificate::read(pem.as_bytes()).ok()?,
        }),
    }
}

fn authority(disk: &mut Disk, kubelet: &Kubelet) -> Option<CertificateFile> {
    let path = &kubelet.kubeconfig.as_ref()?.path;
    let source = read_kubeconfig(disk, path)?.certificate_authority?;
    from_kubeconfig(disk, path, source, CertificateRole::Authority, |path| Some(path.to_owned()))
}

pub fn cluster_ca(disk: &mut Disk, kubelet: &Kubelet) -> Option<String> {
    authority(disk, kubelet).map(|authority| authority.certificate.fingerprint)
}

/// Also returns whether some may be left out, because a file that holds or names them is being written.
pub fn look(
    disk: &mut Disk,
    kubelet: Option<&Kubelet>,
    pods: &StaticPods,
) -> (Vec<CertificateFile>, bool) {
    let early_reads = disk.early_reads;
    let mut found = of_static_pods(disk, pods);
    if let Some(kubelet) = kubelet {
        found.extend(client(disk, kubelet));
        found.extend(serving(disk, kubelet));
        found.extend(authority(disk, kubelet));
    }
    // One CA stands in many files, and one file serves many pods.
    let mut distinct: Vec<CertificateFile> = Vec::new();
    for file in found {
        match distinct.iter_mut().find(|known| known.certificate == file.certificate) {
            Some(known) => known.read_at_start_by.extend(file.read_at_start_by),
            None => distinct.push(file),
        }
    }
    let mut manifests = pods.manifests.iter().map(|manifest| &manifest.file);
    let are_partial = disk.early_reads > early_reads
        || manifests.any(|file| file.being_written && Manifest::is_named_like_one(&file.path));
    (distinct, are_partial)
}

fn certificate_directory(kubelet: &Kubelet) -> PathBuf {
    absolute(&kubelet.flag("cert-dir").map_or("/var/lib/kubelet/pki".to_owned(), |flag| flag.value))
}

fn is_on(kubelet: &Kubelet, flag: &str, key: &str) -> bool {
    kubelet.setting(flag, key).is_some_and(|setting| setting.value == "true")
}

fn client(disk: &mut Disk, kubelet: &Kubelet) -> Option<CertificateFile> {
    let (role, path) = (CertificateRole::KubeletClient, &kubelet.kubeconfig.as_ref()?.path);
    let rotates = is_on(kubelet, "rotate-certificates", "rotateCertificates");
    let source = read_kubeconfig(disk, path)?.client_certificate?;
    // A rotating kubelet uses its own store, whatever older certificate its kubeconfig embeds.
    let stored = certificate_directory(kubelet).join("kubelet-client-current.pem");
    let stored = rotates.then(|| from_file(disk, &stored, role)).flatten();
    let mut file = stored
        .or_else(|| from_kubeconfig(disk, path, source, role, |path| Some(path.to_owned())))?;
    file.rotates = rotates;
    if !rotates && file.line.is_some() {
        file.read_at_start_by.push(kubelet.subject().to_owned());
    }
    Some(file)
}

fn serving(disk: &mut Disk, kubelet: &Kubelet) -> Option<CertificateFile> {
    let rotates = is_on(kubelet, "rotate-server-certificates", "serverTLSBootstrap");
    let own = certificate_directory(kubelet).join(if rotates {
        "kubelet-server-current.pem"
    } else {
        "kubelet.crt"
    });
    let named = kubelet
        .setting("tls-cert-file", "tlsCertFile")
        .filter(|named| !rotates && !named.value.is_empty());
    let file = from_file(
        disk,
        &named.map_or(own, |named| absolute(&named.value)),
        CertificateRole::KubeletServing,
    )?;
    Some(CertificateFile { rotates, ..file })
}

fn of_static_pods(disk: &mut Disk, pods: &StaticPods) -> Vec<CertificateFile> {
    let mut found = Vec::new();
    for (manifest, pod) in pods.in_effect() {
        for container in &pod.containers {
            let mounts = manifest.mounts_of(container);
            let on_host = |path: &Path| Mount::covering(&mounts, path)?.host_path_of(path);
            for input in control_plane::input_files(container) {
                let Some(path) = on_host(&input.path) else { continue };
                let file = match input.kind {
                    Input::Certificate => from_file(disk, &path, CertificateRole::ControlPlane),
                    Input::Authority => from_file(disk, &path, CertificateRole::Authority),
                    Input::Kubeconfig => read_kubeconfig(disk, &path).and_then(|kubeconfig| {
                        let role = CertificateRole::ControlPlane;
                        from_kubeconfig(disk, &path, kubeconfig.client_certificate?, role, on_host)
                    }),
                    Input::Other => None,
                };
                // Go's servers and clients follow a certificate in a file of its own, but not an embedded one.
                found.extend(file.map(|file| match file.line {
                    Some(_) => CertificateFile {
                        read_at_start_by: vec![PodName::of(pod).to_string()],
                        ..file
                    },
                    None => file,
                }));
            }
        }
    }
    found
}
