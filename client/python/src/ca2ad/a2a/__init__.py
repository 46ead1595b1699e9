"""cA2A for agents that use a2a-sdk. Needs the extra: `ca2ad[a2a]`."""

from ._client import create_client
from ._executor import behind_gateway
from ._payments import current_mandates
from ._server import create_app

__all__ = ["behind_gateway", "create_app", "create_client", "current_mandates"]
