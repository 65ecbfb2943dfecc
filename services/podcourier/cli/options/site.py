"""The flags that say which site this is, for `edge`, `status` and `doctor`."""

import functools
from typing import Any

from podcourier.cli.options.common import Command, option
from podcourier.cli.options.values import PATH
from podcourier.edge.identity.flags import SiteFlags


def site_options(command: Command) -> Command:
    """Passes `site: SiteFlags`."""

    @option("--node", help="This site's name.  [default: its identity's, else the host name]")
    @option("--state-dir", type=PATH, help="Holds the outbox.  [default: in your state folder, by node]")
    @option("--invitation", type=PATH, help="The file from `invite`, to join with. It names the broker.")
    @option("--identity-dir", type=PATH, help="Holds the site's key.  [default: `identity` in --state-dir]")
    @functools.wraps(command)
    def with_site(**flags: Any) -> Any:
        site = SiteFlags(*(flags.pop(name) for name in SiteFlags._fields))
        return command(site=site, **flags)

    return with_site
