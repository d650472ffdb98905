"""Calls reach Dask in bundles, through a bounded window."""

import time
from collections import Counter

import pytest

from geobatch.errors import InputError
from geobatch.runtime import bundles, window
from geobatch.runtime.cluster import connect
from geobatch.runtime.workers import Workers

tries = Counter()


@pytest.fixture(scope="module")
def client():
    with connect(workers=2) as client:
        yield client


def run(client, task, count):
    tries.clear()
    return window.run_tasks(Workers(client), "Some stage", task, zip(range(count)), count)


def counted(number):
    tries[number] += 1
    return number


def test_quick_calls_run_once_each_in_few_dask_tasks(client):
    assert sorted(run(client, counted, 30_000)) == list(range(30_000))
    assert set(tries.values()) == {1}
    states = client.cluster.scheduler.task_prefixes["geobatch_some_stage"].state_counts
    assert states["memory"] < 300


def test_the_calls_of_a_huge_job_are_never_listed(client):
    calls = iter(range(10**12))
    results = window.run_tasks(Workers(client), "huge", abs, zip(calls), 10**12)
    for _ in range(2000):
        next(results)
    results.close()
    assert next(calls) < 100 * window.MOST_CALLS


def slow_at_the_end(number):
    time.sleep(0.02 if number >= 2000 else 0)
    return counted(number)


def test_calls_that_turn_slow_are_handed_back_and_none_is_lost(client, monkeypatch):
    monkeypatch.setattr(bundles, "BUNDLE_SECONDS", 0.005)
    assert sorted(run(client, slow_at_the_end, 2020)) == list(range(2020))
    assert set(tries.values()) == {1}


def flaky(number):
    if counted(number) % 50 == 7 and tries[number] < window.ATTEMPTS:
        raise ConnectionError
    return number


def test_a_call_that_fails_now_and_then_is_tried_again(client):
    assert sorted(run(client, flaky, 500)) == list(range(500))


def bad_from_700(number):
    time.sleep(0.3 if number == 700 else 0)
    if counted(number) >= 700:
        raise InputError(f"row {number}")


def test_the_error_is_the_earliest_and_the_rest_is_not_run(client):
    with pytest.raises(InputError, match=r"row 700$"):
        list(run(client, bad_from_700, 10**6))
    assert set(tries) >= set(range(701))
    assert len(tries) < 2000
