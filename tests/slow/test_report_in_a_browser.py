"""The report in Chromium, at a laptop's and a phone's width. To keep the screenshots, give pytest a --basetemp."""

import html
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import munchausen
from munchausen.suites import SUITES, atari_scores
from tests.analysis.fakes import write_run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]

# A headless window cannot be as narrow as a phone, but a frame in it can.
FRAME = """<body style="margin: 0"><iframe src="report.html" width="{width}" height="800" style="border: 0"></iframe>
<script>onload = () => {{
  const frame = document.querySelector("iframe"), page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  frame.height = page.documentElement.scrollHeight;
  document.title = JSON.stringify({{
    width: page.documentElement.scrollWidth,
    height: page.documentElement.scrollHeight,
    first_curve: page.querySelector("#curves img").getBoundingClientRect().top,
    pixels_per_inch: Math.min(...all("img").map(image => 150 * image.clientWidth / image.naturalWidth)),
    overflowing: all("figcaption, h1, h2, p").filter(text => text.scrollWidth > text.clientWidth).length,
  }});
}}</script>"""
RNG = np.random.default_rng(0)


def curve(start, end):
    return (
        start + (end - start) * (RNG.normal(1, 0.1) * np.tanh(np.arange(20) / 7) + RNG.normal(0, 0.03, 20))
    ).tolist()


def one_run(folder):
    write_run(folder, "m_dqn", "CartPole-v1", 0, curve(20, 450), every=20_000)


def grid(folder):
    rates, periods = {0.0001: 0.08, 0.001: 1, 0.01: 0.6}, {50: 0.7, 250: 1, 1000: 0.9}
    ranges = {"CartPole-v1": (20, 450), "Acrobot-v1": (-500, -110), "munchausen/Inventory-v0": (-200_000, 500_000)}
    for rate, period, (env, (low, high)), seed in itertools.product(rates, periods, ranges.items(), range(3)):
        name = f"m_dqn,create_optimizer.learning_rate={rate},Agent.target_update_period={period}"
        write_run(folder, name, env, seed, curve(low, low + (high - low) * rates[rate] * periods[period]), every=20_000)


def atari(folder):
    for (rank, agent), env in itertools.product(enumerate(["dqn", "c51", "m_dqn", "rainbow"]), SUITES["atari57"]):
        (random, human), skill = atari_scores(env), RNG.lognormal(0.3 * rank - 0.5, 0.8)
        for seed in range(3):
            returns = curve(random, random + skill * (human - random))
            write_run(folder, agent, env, seed, returns, every=2_500_000, folder=f"{agent}/{env}/{seed}")


def chromium(page, *options):
    quiet = ["--headless", "--no-sandbox", "--hide-scrollbars", "--allow-file-access-from-files"]
    return subprocess.run(["chromium", *quiet, *options, page], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("write_runs", [one_run, grid, atari])
def test_the_report_fits_the_screen_and_can_be_read(write_runs, tmp_path):
    write_runs(tmp_path / "runs")
    munchausen.report(tmp_path / "runs", tmp_path / "report.html")
    for width in (1280, 375):
        frame = tmp_path / f"{width}.html"
        frame.write_text(FRAME.format(width=width))
        seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", chromium(frame, "--dump-dom"))[1]))
        chromium(frame, f"--screenshot={frame.with_suffix('.png')}", f"--window-size={width},{seen['height']}")
        assert seen["width"] <= width
        assert seen["overflowing"] == 0
        assert seen["first_curve"] < 700
        assert seen["pixels_per_inch"] >= 72  # A label of 9 points is then at least 9 pixels high.
