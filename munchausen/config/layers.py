"""Stacks the layers of an online run: agent, domain, agent in that domain, user's files, bindings."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from munchausen.agents import Agent
from munchausen.config import catalog
from munchausen.config.migrations import earlier_defaults
from munchausen.config.names import SHIPPED
from munchausen.config.stack import Files, Stack, Texts, bind, build, domain_of
from munchausen.config.statements import Binding
from munchausen.errors import InputError
from munchausen.runs import Experiment
from munchausen.spec import Spec

EPSILON_SCHEDULE = [f"Agent.epsilon_{name}" for name in ("initial", "train", "decay", "decay_period", "off_step")]


class Layers(Stack):
    NAME = "Agent.name"
    experiment: Experiment

    def __init__(
        self,
        agent: str | os.PathLike | None,
        env: str | Callable | None,
        files: Files = (),
        bindings: Texts = (),
        *,
        manifest: dict[str, Any] | None = None,
        stored: Mapping[str, Any] | None = None,
        in_sweep: bool = False,
        spec: Spec | None = None,
    ) -> None:
        """`manifest` is that of the run to continue. A trained agent's `spec` saves opening the environment for it."""
        stored = {"Runner.keep_replay": False} if in_sweep else stored or {}
        super().__init__(agent, env, files, bindings, stored=stored, in_sweep=in_sweep)
        if self._is_given("OfflineRunner", "agent") and not stored.keys() - {"Runner.keep_replay"}:
            raise InputError("That agent learns from a data set, so it is for `munchausen offline`.")
        if not (agent or self._reader.agents or self._translation.defaults or self._is_given("Agent")):
            raise InputError("No agent is named. Give AGENT, or a gin file that includes one. See `munchausen list`.")
        if not (self._function or self._is_given("Environment", "id")):
            raise InputError("No environment is named. Give ENV, or bind Environment.id in a gin file.")

        base = self._default_parts(Agent) + [each for each in self._given if each.is_shipped]
        bind(base + self._own)
        environment = self._environment()
        base += self._read_domain(domain_of(environment, lambda: spec or environment.probe().spec))
        base += [binding for binding in self._given if binding.is_domains]  # One that the user includes beats those.
        meant = self._agents_own if in_sweep else self._own
        if any(each.key[1:] == ("munchausen.Agent", "epsilon_train") and not each.is_shipped for each in meant):
            base += self._shipped("NoisyLayers.keep_epsilon = True")  # Or it would be ignored.
        # Stochastic Munchausen agents act by the policy that they learn, whose temperature is τ.
        taus = [each for each in self._own if each.key == ("", "munchausen.Munchausen", "tau") and each.value != 0]
        base += [dataclasses.replace(each, key=("", "munchausen.Softmax", "temperature")) for each in taus]
        earlier = self._shipped(earlier_defaults(manifest))
        self._bound = {each.key for each in base} - {each.key for each in earlier} | {each.key for each in self._own}
        bind(base + earlier + self._own)
        self.experiment = Experiment(build("Agent"), self._environment(), build("Runner"), build("ReplayBuffer"))

    @property
    def title(self) -> str:
        return f"{self.experiment.agent.name} on {self.experiment.environment.name}"

    def own_parts(self) -> list[Any]:
        """The parts that may be the user's code, of the agent and of any offline one that the files name."""
        agents = [
            self.experiment.agent,
            *([build("OfflineRunner").agent] if self._is_given("OfflineRunner", "agent") else []),
        ]
        return [part for agent in agents for part in vars(agent).values()]

    def check_only_environment(self) -> None:
        """For playing without learning: refuses what was typed for any other part."""
        for name, place in self.statements():
            part, is_typed = name.partition(".")[0], place.startswith(("in the binding", "given from Python"))
            if (
                is_typed
                and part in SHIPPED.keys() - {"Environment", "Atari"}
                and name != "Runner.max_steps_per_episode"
            ):
                raise InputError(
                    f"{name} has no effect here: only the environment and Runner.max_steps_per_episode can be bound."
                )

    def _shipped_agents(self) -> dict[str, Path]:
        return catalog.files("train")

    def _cause(self, name: str, is_read: bool) -> str | None:
        if self._in_sweep and name in EPSILON_SCHEDULE and not self.experiment.agent.uses_epsilon:
            return f"{self.experiment.agent.name} has noisy layers in place of ε"
        return super()._cause(name, is_read)

    def _read_domain(self, domain: str) -> list[Binding]:
        if (dopamines := self._translation.defaults) is None:
            return super()._read_domain(domain)
        # Dopamine has Atari's defaults everywhere.
        return (self._reader.file(catalog.DOMAINS / "atari.gin") if domain == "atari" else []) + dopamines
