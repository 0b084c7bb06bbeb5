"""What stored calls return, and what they leave in their warm process."""

import pytest

import gpuherd

WORK = """
    import numpy as np, pandas as pd
    frame = pd.DataFrame({"loss": [0.5, 1.5]})
    day = np.datetime64("2024-01-02", "ns")
    def value(text): return eval(text)
"""
REFUSED = {
    "pd.concat([frame, frame])": "index of the result's DataFrame has 0 twice",
    "[pd.concat([frame, frame]).loss]": "index of the result's Series has 0 twice",
    "pd.concat([frame, frame], axis=1)": "DataFrame has 'loss' twice",
    "frame.set_axis([1, '1'])": "has '1' twice",
    "{'a': [{1: 2, '1': 3}]}": "has '1' twice",
    "{np.int64(1): 2, '1': 3}": "has '1' twice",
    "{None: 2, 'null': 3}": "has 'null' twice",
    "day": "cannot hold a datetime64[ns]",
    "{day: 1}": "cannot hold a datetime64[ns]",
    "np.array([day - day])": "cannot hold a timedelta64[ns]",
    "np.zeros(1, [('at', day.dtype, 2)])": "cannot hold a [('at'",
}
KEPT = {
    "pd.concat([frame, frame]).reset_index(drop=True).loss": dict(
        zip("0123", [0.5, 1.5] * 2, strict=True)
    ),
    "[{np.int64(1): frame}, {1: '{'}]": [{"1": {"loss": {"0": 0.5, "1": 1.5}}}, {"1": "{"}],
    "np.zeros(1, [('a', int, 2)])": [[[0, 0]]],
    "frame.loss.astype('Float64').array": [0.5, 1.5],
}


def test_a_result_keeps_all_its_values_or_fails_its_job(herd):
    herd.write("work.py", WORK)
    sweep = {"text": [*REFUSED, *KEPT]}
    jobs = herd.run({"call": "work.py:value", "devices": "0", "sweep": sweep}, code=1)
    for job, cause in zip(jobs, REFUSED.values(), strict=False):
        assert job["state"] == "failed" and cause in job["reason"]
    assert [job["result"] for job in jobs[len(REFUSED) :]] == list(KEPT.values())


def test_a_job_is_refused_that_would_lose_a_column_or_a_dates_unit(inside):
    np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="has 'a' twice"):
        gpuherd.Queue().submit({"call": "a:b", "each": pd.DataFrame([[1, 2]], columns=["a", "a"])})
    with pytest.raises(TypeError, match="datetime64"):
        gpuherd.Queue().submit({"call": "a:b", "kwargs": {"at": np.datetime64(1, "ns")}})


def test_each_call_sets_up_its_own_logging(herd):
    herd.write("late.py", "import logging\nlogging.basicConfig(filename='all', level='INFO')")
    herd.write(
        "work.py",
        """
        import os
        def own(i):
            import logging
            level = None if i == 1 else "INFO"
            logging.basicConfig(filename=f"run{i}", level=level, format="%(msg)s")
            logging.info("said"), logging.error(i)
            return os.getpid()
        def shared(i):
            import late, logging
            logging.info(i)
    """,
    )
    three = {"devices": "0", "sweep": {"i": [0, 1, 2]}}
    assert len({job["result"] for job in herd.run({"call": "work.py:own", **three})}) == 1
    logs = [(herd / f"run{i}").read_text().split() for i in range(3)]
    assert logs == [["said", "0"], ["1"], ["said", "2"]]
    herd.run({"call": "work.py:shared", **three})
    assert (herd / "all").read_text().split() == [f"INFO:root:{i}" for i in range(3)]
