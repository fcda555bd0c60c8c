//! The types of the commonly used Pod fields. Fields that came after Kubernetes 1.18 are left out,
//! because an older kubelet drops them whatever they hold.

use crate::formats::yaml::shape::Shape::{self, *};

const TEXTS: Shape = List(&Text);

pub const POD: Shape = Object(&[
    (
        "metadata",
        Object(&[("name namespace uid generateName", Text), ("labels annotations", Map(&Text))]),
    ),
    ("spec", SPEC),
    ("status", Object(&[])),
]);

const SPEC: Shape = Object(&[
    ("containers initContainers ephemeralContainers", List(&CONTAINER)),
    ("volumes", List(&VOLUME)),
    ("restartPolicy dnsPolicy nodeName hostname subdomain", Text),
    ("priorityClassName serviceAccountName schedulerName runtimeClassName", Text),
    ("hostNetwork hostPID hostIPC shareProcessNamespace", Bool),
    ("automountServiceAccountToken enableServiceLinks", Bool),
    ("terminationGracePeriodSeconds activeDeadlineSeconds", Int64),
    ("priority", Int32),
    ("nodeSelector", Map(&Text)),
    ("affinity", Object(&[])),
    ("imagePullSecrets", List(&Object(&[("name", Text)]))),
    ("hostAliases", List(&Object(&[("ip", Text), ("hostnames", TEXTS)]))),
    ("dnsConfig", Object(&[("nameservers searches", TEXTS)])),
    (
        "tolerations",
        List(&Object(&[("key operator value effect", Text), ("tolerationSeconds", Int64)])),
    ),
    (
        "securityContext",
        Object(&[
            ("runAsUser runAsGroup fsGroup", Int64),
            ("runAsNonRoot", Bool),
            ("supplementalGroups", List(&Int64)),
            ("sysctls", List(&Object(&[("name value", Text)]))),
        ]),
    ),
]);

const VOLUME: Shape = Object(&[
    ("name", Text),
    ("hostPath", Object(&[("path type", Text)])),
    ("emptyDir", Object(&[("medium", Text), ("sizeLimit", Quantity)])),
]);

const CONTAINER: Shape = Object(&[
    ("name image imagePullPolicy workingDir", Text),
    ("terminationMessagePath terminationMessagePolicy", Text),
    ("command args", TEXTS),
    ("stdin stdinOnce tty", Bool),
    ("env", List(&ENV_VAR)),
    ("envFrom", List(&Object(&[]))),
    ("ports", List(&Object(&[("name protocol hostIP", Text), ("containerPort hostPort", Int32)]))),
    ("resources", Object(&[("limits requests", Map(&Quantity))])),
    (
        "volumeMounts",
        List(&Object(&[("name mountPath subPath mountPropagation", Text), ("readOnly", Bool)])),
    ),
    ("livenessProbe readinessProbe startupProbe", PROBE),
    ("lifecycle", Object(&[("postStart preStop", Object(&[("exec", EXEC)]))])),
    (
        "securityContext",
        Object(&[
            ("privileged runAsNonRoot readOnlyRootFilesystem allowPrivilegeEscalation", Bool),
            ("runAsUser runAsGroup", Int64),
            ("capabilities", Object(&[("add drop", TEXTS)])),
        ]),
    ),
]);

const ENV_VAR: Shape = Object(&[
    ("name value", Text),
    ("valueFrom", Object(&[("fieldRef", Object(&[("apiVersion fieldPath", Text)]))])),
]);

const EXEC: Shape = Object(&[("command", TEXTS)]);

const PROBE: Shape = Object(&[
    ("initialDelaySeconds timeoutSeconds periodSeconds successThreshold failureThreshold", Int32),
    ("exec", EXEC),
    ("tcpSocket", Object(&[("host", Text), ("port", IntOrText)])),
    (
        "httpGet",
        Object(&[
            ("host path scheme", Text),
            ("port", IntOrText),
            ("httpHeaders", List(&Object(&[("name value", Text)]))),
        ]),
    ),
]);
