import asyncio

import pytest

from tests.sandbox.manifests import pod
from webhook.kube.api import ApiError, connect
from webhook.kube.pods import patch_pod


def test_only_another_uid_or_no_pod_counts_as_gone(control_plane):
    """A conflict's message holds the pod's name, and this one holds "uid"."""
    uid = control_plane.api.create(pod("druid", {}))["metadata"]["uid"]
    change = {"annotations": {"a": "b"}}

    async def write():
        async with connect(kubeconfig=str(control_plane.kubeconfig)) as api:
            assert await patch_pod(api, "default", "druid", "another", change) is None
            assert await patch_pod(api, "default", "absent", uid, change) is None
            with pytest.raises(ApiError) as conflict:
                await patch_pod(api, "default", "druid", uid, change | {"resourceVersion": "1"})
            assert conflict.value.status == 409
            assert (await patch_pod(api, "default", "druid", uid, change)).annotations == {"a": "b"}

    asyncio.run(write())
