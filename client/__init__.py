"""Call a poolserve service from Python: `Client(url).pool("torch.nn.MaxPool2d", x, kernel_size=2)`.

Each call is written once, in `session`, as a generator that does no I/O itself. It yields `steps`, which the `blocking`
and the `asynchronous` client each carry out in their own way. `pieces` cuts a large tensor into several requests,
`retries` repeats a request that fails, and `wire` moves its bytes.
"""

from poolserve.client.asynchronous import AsyncClient
from poolserve.client.blocking import Client
from poolserve.client.errors import ServiceError, TooLarge, Unavailable
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.rules import RuleError

__all__ = ["AsyncClient", "Client", "RuleError", "ServiceError", "TooLarge", "Unavailable", "UnknownOperator"]
