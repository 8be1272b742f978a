import time


def until(condition):
    """Wait for `condition`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def worker_names(client):
    return {worker["name"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()}
