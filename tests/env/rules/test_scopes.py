"""The tag on each setting, which says where it is stored."""

from reframe_env import Settings
from reframe_env.rules.settings import Scope, keys_of


def test_every_setting_has_exactly_one_scope():
    tagged = [name for scope in Scope for name in keys_of(scope)]
    assert sorted(tagged) == sorted(Settings.model_fields)


def test_what_shaped_the_evidence_belongs_to_the_model_and_rewards_do_not():
    saved = keys_of(Scope.MODEL)
    assert {"box_expansion", "frame_expansion", "beneficial_coverage", "neutral_coverage"} <= saved
    assert not {"crop_bonus", "cache_dir", "max_video_hours"} & saved
