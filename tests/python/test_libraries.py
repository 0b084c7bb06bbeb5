"""PyTorch, Lightning and JAX in a pool, against the plain loop."""

import pytest

from herd import HAS_GPU

pytestmark = [pytest.mark.real_gpu, pytest.mark.timeout(300)]

TRAINING = """
    import copy, gpuherd, torch
    from torch import nn
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    torch.use_deterministic_algorithms(True)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 1))
        def forward(self, x): return self.layers(x)

    class Data(torch.utils.data.Dataset):
        def __len__(self): return len(inputs)
        def __getitem__(self, at): return inputs[at], inputs[at].sum(0, keepdim=True)

    inputs = torch.randn(256, 64)
    model = Net().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def train(workers):
        for x, y in torch.utils.data.DataLoader(Data(), 32, num_workers=workers):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
        return loss.item(), torch.ones(1).dtype, torch.are_deterministic_algorithms_enabled()

    def gradient(): return model.layers[0].weight.grad.sum().item()

    flat = torch.zeros(10)
    head = flat[:3]
    def through_a_view(): return head.add_(1).sum().item(), flat.sum().item()

    with gpuherd.Executor(1, devices=gpuherd.devices()[0]["id"]) as pool:
        pooled = list(pool.map(train, [0, 2, 0]))
        looped = list(map(train, [0, 0, 0]))
        assert pooled == looped and looped[2][0] < looped[0][0], (pooled, looped)
        assert pool.submit(gradient).result() == gradient()
        assert pool.submit(through_a_view).result() == (3, 3)
        optimizer.param_groups[0]["lr"] = 0.5
        assert pool.submit(train, 0).result() == train(0)
        torch.set_float32_matmul_precision("medium")
        with torch.no_grad():
            assert not pool.submit(torch.is_grad_enabled).result()
        assert pool.submit(torch.get_float32_matmul_precision).result() == "medium"
        for _ in range(2):
            with torch.no_grad(): flat.zero_()
            assert pool.submit(through_a_view).result() == (3, 3)
        with torch.autocast("cpu"):
            square = torch.ones(2, 2, dtype=torch.float32)
            assert pool.submit(torch.mm, square, square).result().dtype == torch.bfloat16
"""

LIGHTNING = """
    import hydra, lightning, torch

    class Model(lightning.LightningModule):
        def __init__(self, rate):
            super().__init__()
            self.rate, self.layer = rate, torch.nn.Linear(1, 1)
        def training_step(self, batch): return self.layer(batch).sum()
        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)
        def on_train_end(self):
            rates = self.all_gather(torch.tensor(self.rate)).tolist()
            with open("rates", "a") as file: print(rates, file=file)

    @hydra.main(version_base=None)
    def main(config):
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1,
                                    logger=False, enable_checkpointing=False)
        trainer.fit(Model(config.rate), torch.utils.data.DataLoader(torch.ones(4, 1)))

    if __name__ == "__main__":
        main()
"""


@pytest.fixture
def anywhere(herd):
    if HAS_GPU:
        herd.use_gpu()
    herd.env.update(CUBLAS_WORKSPACE_CONFIG=":4096:8", GLOO_SOCKET_IFNAME="lo")
    return herd


def test_a_global_model_and_its_optimizer_train_as_in_the_plain_loop(anywhere):
    pytest.importorskip("torch")
    anywhere.run_script(TRAINING)


def test_jax_computes_with_the_callers_settings(anywhere):
    pytest.importorskip("jax")
    anywhere.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    anywhere.run_script("""
        import gpuherd, jax, jax.numpy as jnp
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_default_matmul_precision", "highest")
        @jax.jit
        def third(x): return x / scale
        def work(): return float(third(jnp.ones(()))), jax.config.jax_default_matmul_precision
        scale = 3
        with gpuherd.Executor(1) as pool:
            assert pool.submit(work).result() == work() == (1 / 3, "highest")
    """)


def test_lightnings_ranks_stay_with_their_run_of_a_hydra_sweep(anywhere):
    pytest.importorskip("lightning")
    try:
        pytest.importorskip("hydra._internal.utils").get_args_parser()
    except ValueError:
        pytest.skip("this Hydra cannot read a command line on this Python")
    anywhere.run_script(LIGHTNING, "-m", "hydra/launcher=gpuherd", "+rate=1,2")
    assert sorted((anywhere / "rates").read_text().splitlines()) == ["[1, 1]"] * 2 + ["[2, 2]"] * 2
