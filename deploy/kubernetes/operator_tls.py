"""Patch the Dask operator to scale tsde's cluster over TLS, with a client certificate.

The operator queries a scheduler over plain HTTP, then over plain TCP, and tsde's scheduler accepts
neither. The operator has no TLS setting, so this module replaces two of its functions. Clusters
outside TSDE_NAMESPACE use the original functions.
"""

import os
from typing import Any

from dask_kubernetes.operator.controller import controller
from distributed import Security
from distributed.core import rpc

NAMESPACE = os.environ["TSDE_NAMESPACE"]
_original_get_desired_workers = controller.get_desired_workers
_original_retire_workers = controller.retire_workers


async def _connect_to_scheduler(service_name: str) -> rpc:
    address = await controller.get_scheduler_address(service_name, NAMESPACE, allow_external=False)
    return rpc(
        address.replace("tcp://", "tls://"),
        connection_args=Security().get_connection_args("client"),
    )


async def get_desired_workers(scheduler_service_name: str, namespace: str | None) -> Any:
    """Return the scheduler's target number of workers."""
    if namespace != NAMESPACE:
        return await _original_get_desired_workers(scheduler_service_name, namespace)
    async with await _connect_to_scheduler(scheduler_service_name) as scheduler:
        return await scheduler.adaptive_target()


async def retire_workers(
    n_workers: int,
    scheduler_service_name: str,
    worker_group_name: str,
    namespace: str | None,
    logger: Any,
) -> list[str]:
    """Retire `n_workers` workers, and return the names of the Deployments to delete."""
    if namespace != NAMESPACE:
        return await _original_retire_workers(
            n_workers, scheduler_service_name, worker_group_name, namespace, logger
        )
    async with await _connect_to_scheduler(scheduler_service_name) as scheduler:
        worker_names = list(await scheduler.workers_to_close(n=n_workers, attribute="name"))
        await scheduler.retire_workers(names=worker_names)
    return worker_names


controller.get_desired_workers = get_desired_workers
controller.retire_workers = retire_workers
