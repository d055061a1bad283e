"""The real RLlib. It pins Gymnasium, so `make test-rllib` installs it apart and runs these."""

from importlib.util import find_spec

import pytest

from reframe_env.wrappers import register_with_rllib

pytestmark = [
    pytest.mark.ray,
    pytest.mark.usefixtures("ray"),
    pytest.mark.skipif(not find_spec("ormsgpack"), reason="`make test-rllib` runs this"),
]


def test_ppo_learns_to_aim_its_crop():
    from examples.rllib_ppo import main

    scores = main(["--episodes", "100"])
    assert scores["ppo"]["on_target"] > 0.8 > 0.2 > scores["random"]["on_target"]
    assert scores["ppo"]["accuracy"] > 0.9
    assert (
        scores["ppo"]["reward"]
        > max(scores[name]["reward"] for name in ("random", "ppo_with_random_aim")) + 0.4
    )


def test_rllibs_own_network_trains_on_videos_in_a_worker():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.connectors.env_to_module import FlattenObservations

    config = (
        PPOConfig()
        .environment(
            register_with_rllib(),
            env_config={"data": "drawn:mix,size=tiny", "frames": 8, "side_px": 4},
        )
        .env_runners(num_env_runners=1, env_to_module_connector=lambda *_: FlattenObservations())
        .training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1)
    )
    ppo = config.build_algo()
    result = ppo.train()
    ppo.stop()
    assert result["env_runners"]["num_env_steps_sampled_lifetime"] == 64
    assert 0 < result["learners"]["default_policy"]["vf_loss"] < 100
