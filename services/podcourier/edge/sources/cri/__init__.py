"""The `cri` source: containerd or CRI-O."""

import os

# grpc reads these as it loads. It would write its own errors to stderr, and its fork handlers
# would pause our calls whenever a kubeconfig's credential plugin is started.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
