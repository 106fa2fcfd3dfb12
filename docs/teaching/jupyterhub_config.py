"""JupyterHub for one class on one Linux machine. hub.md says how to run it."""

import os
import shlex
import sys

c = get_config()  # noqa: F821  (JupyterHub supplies it)

# Learners log in with their accounts on this machine, and only members of the group may.
c.JupyterHub.authenticator_class = "pam"
c.Authenticator.allowed_groups = {"queue-lab"}
# Otherwise whoever has logged in once could still do so after leaving the group.
c.Authenticator.allow_existing_users = False

# Passwords never cross a network in the clear: without a certificate, only this machine is served.
if certificate := os.environ.get("QUEUE_LAB_CERTIFICATE"):
    c.JupyterHub.ssl_cert = certificate
    c.JupyterHub.ssl_key = os.environ["QUEUE_LAB_KEY"]
    c.JupyterHub.bind_url = "https://:8000"
else:
    c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# This runs as the learner, in their home, so the copy belongs to them.
run = f"{shlex.quote(sys.executable)} -P -m"
script = f'{run} labutils start my-course --copy-only; exec {run} jupyterhub.singleuser "$@"'
c.Spawner.cmd = ["sh", "-c", script, "sh"]
c.Spawner.default_url = "/lab/tree/my-course/00_start_here.ipynb"
c.Spawner.environment = {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.defpath])}
c.Spawner.http_timeout = 120  # a whole class logs in at once

# Each forgotten kernel holds a TensorFlow.
c.Spawner.args = [
    "--MappingKernelManager.cull_idle_timeout=2700",
    "--MappingKernelManager.cull_connected=True",
]
