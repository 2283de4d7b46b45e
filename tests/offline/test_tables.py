"""Tables as data sets, other libraries' files, and data sets that are joined."""

import io
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import munchausen
from munchausen.cli.main import main
from munchausen.columns import to_vectors
from munchausen.errors import InputError
from munchausen.offline import Dataset, Table
from tests.helpers import ROOT
from tests.offline import tasks

LOG = """\
episode,step,stock,region,action,reward,terminal
b,0,5,north,order,-1.5,0
b,1,9.5,north,wait,2,0
b,2,4,NA,wait,3,1
a,0,7,south,wait,0.25,0
a,1,2,south,order,-1,0
"""


def frame(text=LOG):
    return pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""])


def opened(source, ignored=(), **table):
    return Dataset(source, ignored_keys=ignored, table=Table(**table)).open()


def saved(folder, text, encoding="utf-8"):
    (folder / "log.csv").write_text(text, encoding, newline="")
    return folder / "log.csv"


def test_usual_names_need_no_binding():
    episodes = opened(frame())
    rows = episodes.step_rows()
    assert episodes.lengths.tolist() == [2, 3]
    assert episodes.terminated.tolist() == [False, True]
    assert [(each.name, each.categories) for each in episodes.observation_columns] == [
        ("stock", None),
        ("region", ("NA", "north", "south")),
    ]
    assert episodes.columns["observations"][rows].tolist() == [[7, 2], [2, 2], [5, 1], [9.5, 1], [4, 0]]
    actions = [episodes.action_names[each] for each in episodes.columns["actions"][rows]]
    assert actions == ["wait", "order", "order", "wait", "wait"]
    assert episodes.returns().tolist() == [-0.75, 3.5]
    assert episodes.column_notes == [
        "Columns: episode 'episode'; time 'step'; action 'action'; reward 'reward'; ends 'terminal'.",
        "Observations: 'stock', 'region' (3 categories).",
    ]


@settings(max_examples=15)
@given(st.permutations(range(5)))
def test_the_order_of_the_rows_does_not_matter(order):
    assert opened(frame().iloc[order]).digest() == opened(frame()).digest()


@pytest.mark.parametrize(
    "resaved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , ").replace("a ,", "a,") + ",,,,,,\n\n",
        lambda text: text.replace(",0\n", ",FALSE\n").replace(",1\n", ",TRUE\n"),
        lambda text: text.replace("episode,step", "Episode ID,timeStep").replace("reward", "Reward"),
        lambda text: frame(text).to_csv(),
        lambda text: text.replace("NA", "\uff2e\uff21"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_episodes(resaved, tmp_path):
    assert opened(saved(tmp_path, resaved(LOG))).digest() == opened(frame()).digest()


def test_a_blank_row_leaves_whole_numbers_whole(tmp_path):
    assert opened(saved(tmp_path, "x,action,reward\n1,10,0\n,,\n2,20,1\n")).columns["actions"].dtype == np.int32


def test_parquet_an_index_and_a_column_of_lists(tmp_path):
    frame().set_index(["episode", "step"]).to_parquet(tmp_path / "log.parquet")
    assert opened(tmp_path / "log.parquet").digest() == opened(frame()).digest()

    steps = tasks.flat(tasks.episodes([3, 4], terminated=[0]))
    pd.DataFrame({name: list(array) for name, array in steps.items()}).to_parquet(tmp_path / "lists.parquet")
    assert opened(tmp_path / "lists.parquet").digest() == opened(steps).digest()


def test_named_columns_and_dates():
    log = frame().rename(columns={"episode": "shop", "action": "move", "reward": "profit", "terminal": "closed"})
    log["day"] = ["2024-01-05", "2024-01-08", "2024-01-09", "2024-02-01", "2024-02-02"]
    names = {"episode": "shop", "time": "day", "action": "move", "reward": "profit", "terminal": "closed"}
    assert opened(log[::-1], observations=("stock", "region"), **names).digest() == opened(frame()).digest()


@pytest.mark.parametrize(("ends", "terminated"), [(None, True), ("terminal", True), ("timeout", False)])
def test_what_a_last_row_is_where_no_column_says(ends, terminated):
    assert opened(frame().drop(columns="terminal"), ends=ends).terminated.tolist() == [terminated] * 2
    # A lost row leaves a gap, which no transition spans, and which is no termination.
    with_gap = opened(frame().drop(columns="terminal").drop(index=1).assign(step=[0, 2, 0, 1]), ends=ends)
    assert with_gap.terminated.tolist() == [terminated, False, terminated]


def test_without_episodes_each_row_is_one_decision():
    log = frame()[["stock", "action", "reward"]].assign(request_id=range(5), next_week_stock=1, total_reward=2)
    episodes = opened(log)
    assert episodes.lengths.tolist() == [1] * 5
    assert episodes.terminated.all()
    assert episodes.left_out == ["request_id", "next_week_stock", "total_reward"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("9.5", "", r"'stock' is empty in row 1 \(line 3 of the file\)"),
        ("9.5", "n/a", "'stock' holds 'n/a' in row 1"),
        ("9.5", '"1,200"', "'stock' holds '1,200' in row 1"),
        ("9.5", "inf", "'stock' holds 'inf' in row 1"),
        ("2,south", "2,South", "also holds 'South'"),
        ("3,1\n", "3,2\n", "'terminal' holds '2' in row 2"),
        ("a,1", "a,0", "'step' holds '0' in row 4 .* order is unknown"),
        ("stock", "rewards", "'rewards', 'reward' could each hold the rewards. Bind Table.reward"),
        ("stock", "region", "several columns named 'region'"),
        ("action", "move", "Bind Table.action"),
        ("episode,step", "patient_id,visits", "'patient_id' may tell episodes apart"),
        ("-1.5,0", "-1.5,0,7", "no row can have more cells"),
        ("north", "nörth", "not UTF-8"),
    ],
)
def test_what_is_missing_or_ambiguous_is_refused_by_row_and_name(old, new, message, tmp_path):
    with pytest.raises(InputError, match=message):
        opened(saved(tmp_path, LOG.replace(old, new), "latin-1"))


def test_shuffled_rows_without_a_time_are_refused():
    log = frame().drop(columns="terminal").rename(columns={"step": "week"})
    for order in ([0, 3, 1, 4, 2], [1, 0, 2, 3, 4]):
        with pytest.raises(InputError, match=r"Table\.time"):
            opened(log.iloc[order])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"T": [21, 17, 30, 17, 25, 19]}, "'T' is named as a count of steps"),
        ({"episode": [0, 0, 0, 1, 1, 1], "steps": [900, 40, 7_000, 310, 20, 5_500]}, "'steps' is named as a count"),
        ({"date": ["2024-01", "2024-02", "2024-03"] * 2, "store": [7, 7, 7, 8, 8, 8]}, "each 'store' at each 'date'"),
        ({"next_x": [3, 1, 4, 1, 5, 9]}, "which rows are terminations"),
        ({"probability": 0.5}, "Table.propensity"),
        ({"episode": ["a", "a", "NULL", "b", "b", "b"]}, "'NULL' in row 2"),
    ],
)
def test_columns_that_could_be_misread_are_refused(log, message):
    with pytest.raises(InputError, match=message):
        opened(pd.DataFrame({"x": np.arange(6) / 7, "action": 1, "reward": 0} | log))


def test_a_mark_that_may_separate_thousands_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"such as 1\.200"):
        opened(saved(tmp_path, "stock;action;reward\n950;a;1\n1.200;b;2\n12.500;a;3\n"))


def test_outcomes_are_left_out_and_the_parts_of_an_action_are_in_order():
    log = pd.DataFrame({"x": [1, 2], "action_10": 0.1, "action_2": 0.2, "reward": 1, "click": 0, "profit": 5})
    episodes = opened(log.assign(code=[[1, 2], [3, 4]]), ignored=("code",), reward="profit")
    assert episodes.left_out == ["reward", "click", "code"]
    assert episodes.columns["actions"][0] == pytest.approx([0.2, 0.1])


@pytest.mark.parametrize("codes", [[1, 2, 10], ["1", "2", "3+"], [1, 2, 10**12]])
def test_a_code_is_never_taken_for_a_category_s_index(codes):
    log = pd.DataFrame({"tier": codes, "action": 0, "reward": 0})
    episodes = opened([log, log], categories="tier")
    vectors = episodes.columns["observations"][episodes.step_rows()[:3]]
    assert len(np.unique(vectors)) == 3
    for rows in (log, log.astype({"tier": str}), [[code] for code in codes], vectors):
        assert to_vectors(episodes.observation_columns, rows).tolist() == vectors.tolist()
    assert to_vectors(episodes.observation_columns, {"tier": 2.0}) == vectors[1]
    with pytest.raises(InputError, match="holds 0, which is none"):
        to_vectors(episodes.observation_columns, {"tier": 0})


def test_keys_that_only_look_like_another_library_s_are_left_out():
    steps = tasks.flat(tasks.episodes([10, 10]), without=["next_observations"])
    more = {"states": steps["observations"] + 1, "next_states": steps["observations"] + 2, "indices": [3, 10]}
    assert opened(steps | more).digest() == opened(steps).digest()


def test_an_outcome_cannot_be_an_observation():
    with pytest.raises(InputError, match="'reward' two roles"):
        opened(frame(), observations=("stock", "reward"), reward="reward")


def test_joined_tables_keep_their_episodes_and_share_their_categories():
    other = frame(LOG.replace("north", "east").replace("order", "cancel"))
    joined = opened([frame(), other[other.columns[::-1]]])
    whole = pd.concat([frame(), other.assign(episode="other " + other.episode)])
    assert joined.digest() == opened(whole).digest()
    with pytest.raises(InputError, match=r"differ in the column\(s\) 'region'"):
        opened([frame().assign(size="big"), frame().drop(columns="region").assign(size="big")])


def test_a_policy_is_cloned_from_two_files_without_rewards_and_takes_rows(tmp_path, capsys):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"price": rng.normal(5_000, 100, 300), "region": rng.choice(["north", "south", "west"], 300)})
    log["move"] = np.where(log.region == "south", "leave", np.where(log.price > 5_000, "hold", "buy"))
    files = [str(tmp_path / name) for name in ("first.csv", "second.parquet")]
    log[:150].to_csv(files[0])
    log[150:].to_parquet(files[1])
    small = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 200", "Mlp.hidden_sizes = (16,)"]
    bindings = [f"--gin_bindings={each}" for each in (*small, "Bc.learning_rate = 0.03", "Table.action = 'move'")]
    main(["offline", "bc", *files, "--base_dir", str(tmp_path / "run"), *bindings])
    main(["offline", "--base_dir", str(tmp_path / "run")])
    said = capsys.readouterr().out
    assert "Observations: 'price', 'region' (3 categories)." in said
    assert "has finished" in said

    policy = munchausen.load(tmp_path / "run")
    assert (policy.predict(log[["move", "region", "price"]]) == log.move).mean() > 0.95
    rows = [{"region": "west", "price": 4_800}, pd.Series({"price": 5_200, "region": "west"}), [5_200, "south"]]
    assert [*map(policy.act, rows)] == policy.predict(rows).tolist() == ["buy", "hold", "leave"]
    with pytest.raises(InputError, match="'East', which is none of the categories"):
        policy.act([5_000, "East"])
    with pytest.raises(InputError, match=r"dqn needs rewards.*Table\.reward"):
        tasks.train("dqn", log, tmp_path / "dqn", {"Table.action": "move"})


def test_table_s_bindings_are_refused_for_other_data(tmp_path):
    with pytest.raises(InputError, match=r"Table\.ends has no effect"):
        tasks.train("bc", tasks.episodes([3, 4]), tmp_path, tasks.MLP, {"Table.ends": "timeout"})


def test_other_libraries_layouts(tmp_path):
    made = tasks.episodes([3, 4, 2], terminated=[0, 2])
    steps = tasks.flat(made)
    is_last = steps["terminals"] | steps["timeouts"]

    with h5py.File(tmp_path / "d3rlpy.h5", "w") as file:
        file["columns"] = ["observations", "actions", "rewards", "terminated"]
        file["num_episodes"] = len(made)
        for number, episode in enumerate(made):
            file[f"observations_{number}_0"], file[f"observations_{number}_1"] = np.split(
                episode["observations"][:-1], [2], axis=1
            )
            file[f"actions_{number}"] = episode["actions"]
            file[f"rewards_{number}"] = episode["rewards"][:, None]
            file[f"terminated_{number}"] = episode["terminations"][-1]
    without_finals = tasks.flat(made, without=["next_observations"])
    in_parts = without_finals | {"observations": tuple(np.split(steps["observations"], [2], axis=1))}
    assert opened(tmp_path / "d3rlpy.h5").digest() == opened(in_parts).digest()

    observations = np.concatenate([each["observations"] for each in made])
    imitation = {"obs": observations, "acts": steps["actions"], "rews": steps["rewards"], "indices": [3, 7]}
    np.savez(tmp_path / "imitation.npz", **imitation, terminal=[True, False, True], infos=[{}] * 9)
    assert opened(tmp_path / "imitation.npz").digest() == opened(made).digest()

    # These two do not say how an episode ends, so the time limit does.
    gail = {"obs": steps["observations"], "actions": steps["actions"], "rewards": steps["rewards"]}
    assert Dataset(gail | {"episode_starts": np.roll(is_last, 1)}).open(4).digest() == opened(without_finals).digest()
    singular = [{key[:-1]: each for key, each in tasks.with_d4rl_names(episode).items()} for episode in made]
    paths = [path | {"terminal": path.pop("timeout") | path["terminal"]} for path in singular]
    (tmp_path / "paths.pkl").write_bytes(pickle.dumps([{k: v for k, v in p.items() if k != "timeout"} for p in paths]))
    assert Dataset(tmp_path / "paths.pkl").open(4).digest() == opened(made).digest()


@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [
        ("sb2_expert_cartpole.npz", 100, 49_527),
        ("imitation_cartpole.npz", 57, 26_964),
        ("cs285_expert_data_Hopper-v4.pkl", 2, 2_000),
        ("obd_bts_men.csv", 3_000, 3_000),
    ],
)
def test_other_libraries_own_files(name, episodes, steps):
    path = ROOT.parent / "shared/data/logged" / name
    if not path.exists():
        pytest.skip("The file is not here.")
    lengths = opened(path).lengths
    assert (len(lengths), lengths.sum()) == (episodes, steps)


@pytest.mark.parametrize("column", ["episode", "action", "shop"])
def test_codes_that_differ_only_in_leading_zeros_are_not_merged(column, tmp_path):
    log = pd.DataFrame({"episode": "07", "shop": "08", "action": "01", "hour": ["08", "8"], "reward": 1})
    assert opened(saved(tmp_path, log.to_csv(index=False)), categories=["shop"]).lengths.tolist() == [2]
    log[column] = ["010", "10"]
    with pytest.raises(InputError, match=f"'{column}' has both 010 and 10"):
        opened(saved(tmp_path, log.to_csv(index=False)), categories=["shop"])


@pytest.mark.parametrize("mark", ["n/a", "NA", "NULL"])
def test_a_missing_action_is_no_choice_unless_declared(mark, tmp_path):
    log = saved(tmp_path, LOG.replace("north,wait", f"north,{mark}"))
    with pytest.raises(InputError, match=f"'action' holds '{mark}' in row 1"):
        opened(log)
    assert mark in opened(log, categories=["action"]).action_names
