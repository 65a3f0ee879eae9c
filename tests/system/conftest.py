"""Fixtures. Programs come from PATH, Postgres from DATABASE_URL and ours from TRIMTAB_BINARY."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest

from cluster import Cluster, control_plane
from kubelet import Kubelet
from namespace import Namespace
from operating import Operator
from processes import repeating
from prometheus import Exporter, Prometheus, scrape_job
from service import TOKENS, Service, StartService, new_database


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def database_url(cleanup: ExitStack) -> str:
    return cleanup.enter_context(new_database())


@pytest.fixture
def start_service(
    database_url: str, cleanup: ExitStack, tmp_path_factory: pytest.TempPathFactory
) -> StartService:
    """Starts instances that share the test's own database."""

    def start(*args: str, env: Mapping[str, str] | None = None) -> Service:
        log = tmp_path_factory.mktemp("service") / "service.log"
        service = Service(log, args, {"DATABASE_URL": database_url, **(env or {})})
        cleanup.callback(service.stop)
        service.wait_until_listening()
        return service

    return start


@pytest.fixture
def service(start_service: StartService) -> Service:
    return start_service()


@pytest.fixture
def exporter(cleanup: ExitStack) -> Exporter:
    exporter = Exporter()
    cleanup.callback(exporter.stop)
    return exporter


@pytest.fixture
def prometheus(
    exporter: Exporter, cleanup: ExitStack, tmp_path_factory: pytest.TempPathFactory
) -> Prometheus:
    folder = tmp_path_factory.mktemp("prometheus")
    prometheus = Prometheus(folder, [scrape_job("exporter", exporter.url)])
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()
    return prometheus


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def kubelet(cluster: Cluster, cleanup: ExitStack) -> Kubelet:
    kubelet = Kubelet(Namespace(cluster))
    cleanup.enter_context(repeating(kubelet.start_pods, every_s=0.2))
    return kubelet


@pytest.fixture
def namespace(kubelet: Kubelet) -> Namespace:
    """A new namespace in which pods become ready."""
    return kubelet.namespace


@pytest.fixture
def operator(
    start_service: StartService, namespace: Namespace, cleanup: ExitStack, tmp_path: Path
) -> Operator:
    return Operator(start_service(env=TOKENS), namespace, cleanup, tmp_path)
