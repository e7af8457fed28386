import json
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.cli import main
from border_jax.policies.video import record_video
from tests.support.envs import Counter, JaxCounter
from tests.support.runs import tiny

imageio = pytest.importorskip("imageio")
pytest.importorskip("pygame")
pytestmark = pytest.mark.filterwarnings("error:os.fork")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filmed")
    bj.train(tiny(), out=folder)
    return folder


@pytest.mark.parametrize("name", ["films/an episode.mp4", "episode.gif"])
def test_the_video_has_a_frame_for_each_step_of_the_first_scored_episode(run, name, capsys):
    assert main(["eval", str(run), "--episodes", "2", "--json", "--video", name]) == 0
    with imageio.get_reader(name) as reader:
        frames = list(reader.iter_data())
    assert len(frames) == json.loads(capsys.readouterr().out)["returns"][0]
    assert frames[0].shape[:2] == (400, 600) and (frames[0][..., :3] != frames[-1][..., :3]).any()


def test_a_built_in_jax_env_is_drawn_by_its_gymnasium_twin(run):
    record_video(bj.load_policy(run), bj.EnvConfig("CartPole-v1", "jax", max_episode_steps=3), Path("twin.mp4"), 0)
    with imageio.get_reader("twin.mp4") as reader:
        assert reader.count_frames() == 3


@pytest.mark.parametrize(
    ("env", "name", "message"),
    [
        (bj.EnvConfig("CartPole-v1"), "episode.txt", "ends in .mp4 or .gif"),
        (bj.EnvConfig(entry_point=JaxCounter, backend="jax"), "episode.mp4", "can be drawn"),
        (bj.EnvConfig(entry_point=lambda render_mode: Counter()), "episode.mp4", "render_modes lack rgb_array"),
    ],
)
def test_what_cannot_be_filmed_is_refused(run, env, name, message):
    with pytest.raises(bj.ConfigError, match=message):
        record_video(bj.load_policy(run), env, Path(name), 0)
    assert not Path(name).exists()
