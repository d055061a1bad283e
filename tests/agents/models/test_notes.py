"""A model's settings and prompts go wherever it goes, and an untrained one has its family's."""

import json
import socket
import time

import pytest
import transformers as hf
from huggingface_hub import constants

from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.models.notes import read_notes
from reframe_env import InputError, Settings
from reframe_env.dialects.registry import load_dialect
from reframe_env.rules.settings import RELEASED_DEFAULTS, Scope, keys_of
from tests.agents.models.saved import load, our_adapter, plain
from tests.families import write_family
from tests.helpers import SMALL

TRAINED = SMALL.replace(box_expansion=2.5, frame_expansion=3, max_calls=3, crop_bonus=9)


def assert_as_trained(name):
    settings = Settings(**read_notes(str(name)))
    kept = keys_of(Scope.MODEL)
    assert settings.model_dump(include=kept) == TRAINED.model_dump(include=kept)
    assert load_dialect(settings).prompts == load_dialect(TRAINED).prompts
    assert settings.crop_bonus == Settings().crop_bonus


@pytest.fixture
def saved(base, tmp_path):
    load(base, TRAINED).save(tmp_path / "saved")
    return tmp_path / "saved"


def test_settings_go_with_a_folder_and_through_the_hub(saved, hub):
    assert_as_trained(saved)
    hub("lab/student", saved, "a")
    assert_as_trained("lab/student")


def test_a_cached_model_loads_without_a_retry_when_the_hub_is_out_of_reach(base, hub, monkeypatch):
    our_adapter(base, base.parent / "adapter", TRAINED)
    hub("lab/base", base, "a")
    hub("lab/adapter", base.parent / "adapter", "b")
    with socket.socket() as deaf:  # it never listens, so a connection is refused
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waited to try again."))
        assert_as_trained("lab/adapter")
        assert load("lab/base").base.revision == "a" * 40
        with pytest.raises(InputError, match="out of reach"):
            load("lab/other")


@pytest.mark.parametrize("processor_of", ["saved", "base"])
def test_settings_survive_transformers_own_save(saved, base, tmp_path, processor_of):
    plain(saved).save_pretrained(tmp_path / "copy")
    source = saved if processor_of == "saved" else base
    hf.AutoProcessor.from_pretrained(source).save_pretrained(tmp_path / "copy")
    assert_as_trained(tmp_path / "copy")


def test_an_adapters_settings_survive_a_merge_by_peft(base, tmp_path):
    model = our_adapter(base, tmp_path / "adapter", TRAINED)
    model.peft.merge_and_unload().save_pretrained(tmp_path / "copy")
    hf.AutoProcessor.from_pretrained(tmp_path / "adapter").save_pretrained(tmp_path / "copy")
    assert_as_trained(tmp_path / "copy")


def test_a_network_and_a_tokenizer_of_two_trainings_are_refused(saved, base, tmp_path):
    load(base).save(tmp_path / "other")
    plain(saved).save_pretrained(tmp_path / "copy")
    hf.AutoProcessor.from_pretrained(tmp_path / "other").save_pretrained(tmp_path / "copy")
    with pytest.raises(InputError, match="saved with different settings"):
        read_notes(str(tmp_path / "copy"))


def test_an_adapter_from_elsewhere_has_the_settings_of_its_base(saved, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"base_model_name_or_path": "saved"}')
    assert_as_trained(tmp_path)


def test_version_1_means_the_defaults_of_its_time_and_not_the_familys(base):
    (base / "reframe.json").write_text('{"version": 1, "env": {"crop_tokens": 7}}')
    settings = Settings(**read_notes(str(base))).model_dump()
    assert (settings["crop_tokens"], settings["dialect"]) == (7, "qwen")
    for key in keys_of(Scope.MODEL) & RELEASED_DEFAULTS.keys():
        assert settings[key] == RELEASED_DEFAULTS[key]


def test_a_model_trained_with_the_papers_budgets_is_evaluated_with_the_papers(base, tmp_path):
    load(base, Settings()).save(tmp_path / "saved")
    assert evaluation_settings(str(tmp_path / "saved")).image_tokens == 5120


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"version": 99}', "format version 99"), ('{"version": 2}', "damaged"), ("[", "damaged")],
)
def test_notes_that_cannot_be_read_are_refused(tmp_path, text, cause):
    (tmp_path / "reframe.json").write_text(text)
    with pytest.raises(InputError, match=rf"reframe\.json.*{cause}"):
        read_notes(str(tmp_path))


def test_a_model_that_comes_within_reach_after_its_settings_were_read_is_refused(saved, hub):
    assert read_notes("lab/late") == {}
    hub("lab/late", saved, "a")
    with pytest.raises(InputError, match="did not answer"):
        load("lab/late")
    assert load("lab/late", evaluation_settings("lab/late")).settings.max_calls == 3


@pytest.mark.parametrize(
    ("model_type", "patch_px", "wanted"),
    [
        ("qwen3_5", 16, ("qwen", "thousandths", 32)),
        ("qwen3_vl", 16, ("hermes", "thousandths", 32)),
        ("qwen2_5_vl", 14, ("hermes", "pixels", 28)),
        ("idefics3", None, ("qwen", "thousandths", 32)),
        ("unlisted", None, ("hermes", "thousandths", 32)),
    ],
)
def test_a_family_picks_its_dialect_box_units_and_token_size(
    tmp_path, model_type, patch_px, wanted
):
    tower = {"patch_size": patch_px, "spatial_merge_size": 2} if patch_px else {"patch_size": 16}
    config = {"model_type": model_type, "vision_config": tower}
    (tmp_path / "config.json").write_text(json.dumps(config))
    settings = evaluation_settings(str(tmp_path))
    assert (settings.dialect, settings.box_units, settings.pixels_per_token) == wanted


def test_a_model_that_was_trained_on_tiles_keeps_them(tmp_path):
    base = write_family(tmp_path / "base", "idefics3")
    load(base, adapter="generic").save(tmp_path / "saved")
    assert not load(base).adapter.processor.image_processor.do_image_splitting
    assert load(tmp_path / "saved").adapter.processor.image_processor.do_image_splitting
