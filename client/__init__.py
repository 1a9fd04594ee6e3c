"""Call a poolserve service from Python: `Client(url).pool("torch.nn.MaxPool2d", x, kernel_size=2)`."""

from poolserve.client.asynchronous import AsyncClient
from poolserve.client.blocking import Client
from poolserve.client.errors import ServiceError, TooLarge, Unavailable
from poolserve.schemas.names import UnknownOperator
from poolserve.schemas.operator.rules import RuleError

__all__ = ["AsyncClient", "Client", "RuleError", "ServiceError", "TooLarge", "Unavailable", "UnknownOperator"]
