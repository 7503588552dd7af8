//! An OCI runtime that runs each bundle in namespaces or in its own KVM guest.
