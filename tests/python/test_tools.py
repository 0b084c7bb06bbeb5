"""The plug-ins and the recipes of the manual, with the real packages."""

import gc
import importlib.util
import json
import os
import shutil
import signal
import sys

import joblib
import numpy as np
import pytest

import gpuherd
from herd import HAS_GPU, LONG_GRACE, PACKAGE, SOURCE, gate, is_alive, until
from manual import blocks
from work import device, die

PAGE = SOURCE / "docs/reference/python-tools.md"
HYDRA_APP = """
    import logging, os, pathlib, hydra
    from hydra.core.hydra_config import HydraConfig

    @hydra.main(version_base=None, config_path=".", config_name="config")
    def main(config):
        folder = pathlib.Path(HydraConfig.get().runtime.output_dir)
        logging.info("training with %s", config.lr)
        (folder / "seen").write_text(f"{config.lr} {os.environ['GPUHERD_DEVICES']} {os.getpid()}")
        if config.lr == "crash":
            os.abort()
        return 1 / config.lr

    main()
"""


def test_the_optuna_recipe_prunes(herd):
    pytest.importorskip("optuna")
    (recipe,) = (text for text in blocks(PAGE, "python") if " optuna" in text)
    seeded = "create_study(sampler=optuna.samplers.RandomSampler(1), "
    assert herd.run_script(recipe.replace("create_study(", seeded)).stdout.startswith("{'rate': ")
    assert {job["finished_early"] for job in herd.jobs("status")} == {True, False}


def test_a_jupyter_kernel_has_a_card_and_outlives_an_interrupt(herd):
    pytest.importorskip("ipykernel")
    (herd / "kernels/gpuherd").mkdir(parents=True)
    herd.write("kernels/gpuherd/kernel.json", blocks(PAGE, "jsonc")[0].replace("8GiB", "1GiB"))
    herd.env["JUPYTER_PATH"] = herd.env["JUPYTER_RUNTIME_DIR"] = str(herd.folder)
    script = """
        import os, time
        from jupyter_client.manager import start_new_kernel
        manager, client = start_new_kernel(kernel_name="gpuherd")
        cell = "import os, time; kept = 7; open('busy', 'w'); time.sleep(100)"
        client.execute(cell, stop_on_error=False)
        while not os.path.exists("busy"):
            time.sleep(0.01)
        manager.interrupt_kernel()
        client.execute_interactive("print(kept, os.environ['GPUHERD_DEVICES'])", timeout=30)
        manager.shutdown_kernel()
    """
    assert herd.run_script(script).stdout.endswith(tuple(f"7 {card}\n" for card in herd.ids))
    herd.wait("notebook", code=None)


def test_batch_inference_keeps_bad_rows_and_resumes_after_an_interruption(herd):
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("onnxruntime")
    try:
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError:
        pytest.skip("needs the model hub")
    shutil.copytree(SOURCE / "examples/batch_inference", herd.folder, dirs_exist_ok=True)
    texts = ["A cat sits on the mat.", "The kitten lies on a rug.", "Interest rates rose."]
    rows = "".join(json.dumps({"text": text}) + "\n" for text in texts) + '{"text": 1}\n{"te\n'
    (herd / "shards").mkdir()
    for name in "abc":
        herd.write(f"shards/{name}.jsonl", rows)
    # It waits there for its rows.
    os.mkfifo(herd / "shards/d.jsonl")
    first = herd.start("run", "--max-running", 1, "jobs.json")
    until(lambda: herd.call("wait", "1-3", code=None).returncode == 0)
    first.send_signal(signal.SIGINT)
    assert first.wait() != 0
    (herd / "shards/d.jsonl").unlink()
    herd.write("shards/d.jsonl", rows)
    results = [job["result"] for job in herd.jobs("run", "--resume", "jobs.json")]
    assert results == [{"rows": 3, "bad_rows": 2}, None]
    merged = [json.loads(line) for line in (herd / "vectors.jsonl").read_text().splitlines()]
    assert ["error" in row for row in merged] == [False, False, False, True, True] * 4
    cat, kitten, rates = (np.array(row["vector"]) for row in merged[:3])
    assert cat @ kitten > cat @ rates + 0.3


@pytest.mark.parametrize("tool, shown", [("sklearn", "{'C': "), ("dask", "16000000.0")])
def test_the_recipes_run_in_the_queue(herd, tool, shown):
    pytest.importorskip(tool)
    (recipe,) = (text for text in blocks(PAGE, "python") if f" {tool}" in text)
    assert herd.run_script(recipe).stdout.startswith(shown)
    assert "succeeded" in {job["state"] for job in herd.json("status")["jobs"]}


def test_joblib_knows_the_back_end_whichever_is_imported_first(herd):
    use = "\nwith joblib.parallel_config(backend='gpuherd'): print(joblib.effective_n_jobs())"
    for imports in ("import joblib, gpuherd", "import gpuherd, joblib"):
        assert herd.run_script(imports + use).stdout == "3\n"


def test_joblib_keeps_one_process_warm_and_gets_over_a_crash(inside):
    def run(function, *arguments):
        return set(joblib.Parallel()(joblib.delayed(function)(*arguments) for _ in range(20)))

    with joblib.parallel_config(backend="gpuherd", devices=inside.ids[1]):
        assert run(device) == {inside.ids[1]}
        assert run(os.getpid) == run(os.getpid) != {os.getpid()}
        with pytest.raises(gpuherd.WorkerLost):
            run(die, 1)
        assert run(device) == {inside.ids[1]}
    gc.collect()
    until(lambda: all(job["finished_at"] for job in inside.json("status")["jobs"]))


def test_hydra_gives_each_run_a_process_and_a_folder(herd):
    pytest.importorskip("hydra")
    herd.write("config.yaml", "lr: 1")
    (command,) = (text for text in blocks(PAGE, "console") if "hydra" in text)
    herd.run_script(HYDRA_APP, *command.split()[3:])
    seen = [path.read_text().split() for path in sorted(herd.folder.glob("multirun/*/*/*/seen"))]
    rates, devices, pids = zip(*seen, strict=True)
    assert rates == ("0.1", "0.01", "0.001") and set(devices) <= set(herd.ids)
    assert len(set(pids)) == 3
    assert "training with 0.01" in next(herd.folder.glob("multirun/*/*/1/script.log")).read_text()

    for bad, words in [("0", "ZeroDivisionError"), ("crash", "SIGABRT")]:
        options = ["-m", "hydra/launcher=gpuherd", f"hydra.sweep.dir=after{bad}", f"lr={bad},2"]
        assert words in herd.run_script(HYDRA_APP, *options, code=1).stderr
        assert (herd / f"after{bad}/1/seen").exists()


@pytest.fixture
def snakemake(herd):
    pytest.importorskip("snakemake_executor_plugin_cluster_generic")
    shutil.copytree(SOURCE / "examples/snakemake", herd / "profile")
    (command,) = (text for text in blocks(PAGE, "console") if "snakemake" in text)
    variables = {"XDG_CACHE_HOME": str(herd / "cache")}
    words = command.removeprefix("$ ").replace(" snakemake ", " exec snakemake ").strip()
    return lambda: herd.start(
        "-c", f"{words} --seconds-between-status-checks 1", program="sh", env=variables
    )


def test_snakemake_runs_its_steps_as_jobs(herd, snakemake):
    herd.write("Snakefile", blocks(PAGE, "snakemake")[0])
    workflow = snakemake()
    assert "3 of 3 steps" in workflow.communicate()[1] and workflow.returncode == 0
    assert {(herd / name).read_text().strip() for name in ("a.txt", "b.txt")} <= set(herd.ids)
    assert [job["name"] for job in herd.wait("1-2")] == ["train", "train"]


def test_snakemake_cancels_a_job_that_is_slow_to_end(herd, snakemake):
    herd.configure(kill_grace=LONG_GRACE)
    herd.write("Snakefile", f"rule slow:\n  output: 'x'\n  shell: \"trap '' TERM; {gate('a')}\"")
    workflow = snakemake()
    shell = herd.await_start("a")
    workflow.send_signal(signal.SIGINT)
    assert "cluster-cancel failed" not in "".join(workflow.communicate()) and is_alive(shell)
    herd.open_gate("a")
    assert herd.wait(1, code=1)[0]["state"] == "cancelled"
    assert herd.call(1, program=herd / "profile/snakemake-status").stdout == "failed\n"


def test_the_example_embeds_texts_with_a_real_model(herd):
    if not importlib.util.find_spec("sentence_transformers"):
        pytest.skip("needs sentence-transformers")
    if HAS_GPU:
        herd.use_gpu()
    texts = ["A cat sits on the mat.", "The kitten lies on a rug.", "Interest rates rose."] * 200
    herd.write("texts.txt", "\n".join(texts) + "\n")
    model = os.environ.get("GPUHERD_TEST_MODEL", "").split()
    words = [SOURCE / "examples/embed_texts.py", "texts.txt", "vectors.npy", *model]
    herd.call(*words, program=sys.executable, env={"PYTHONPATH": str(PACKAGE)})
    cat, kitten, rates, *others = vectors = np.load(herd / "vectors.npy")
    assert vectors.shape == (600, 384) and cat @ kitten > cat @ rates + 0.3
    assert np.allclose(others[-3], cat, atol=1e-3)


def test_joblib_takes_the_options_of_parallel_follows_chdir_and_limits_threads(herd):
    herd.run_script("""
        import gpuherd, joblib, os
        def prepare(value): os.environ["PREPARED"] = value
        def look(): return os.getenv("PREPARED"), os.getcwd(), os.getenv("OPENBLAS_NUM_THREADS")
        def run(**options): return joblib.Parallel(2, **options)([joblib.delayed(look)()])[0]
        options = {"initializer": prepare, "initargs": ["yes"]}
        assert run(backend="gpuherd", **options) == run(backend="loky", **options)
        with joblib.parallel_config(backend="gpuherd", inner_max_num_threads=3):
            run()
            os.chdir("/")
            assert run() == (None, "/", "3")
    """)


def test_a_second_rank_of_a_hydra_run_gets_that_runs_settings(herd):
    app = """
        import os, subprocess, sys, hydra
        @hydra.main(version_base=None)
        def main(config):
            if "LEADER" in os.environ:
                sys.stdout.write(f"{os.environ['LEADER']} {config.rate} {config.size}\\n")
            else:
                os.environ["LEADER"] = str(config.rate)
                subprocess.run([sys.executable, *sys.argv])
        main()
    """
    options = "hydra/launcher=gpuherd", "+hydra.job.env_set.RUN=${hydra.job.name}", "+size=3"
    said = herd.run_script(app, "+rate=1,2", *options, "-m").stdout
    assert sorted(line for line in said.splitlines() if line[0].isdigit()) == ["1 1 3", "2 2 3"]
