"""The saved format: every kind of object that a file may hold, with its tag and its keys.

The tags and keys here are the format, and the Python names are not. A class that moves or is renamed changes its
`home` alone, and a field that is renamed is written `key=field`. To change a tag, a key or the meaning of a value,
add a step to `migration.py` as well. docs/saved-files.md describes the format for users.
"""

import functools
import pkgutil
from dataclasses import dataclass


@dataclass(frozen=True)
class Kind:
    """A dataclass at `home` within the package, saved under `tag`, and built again from its fields by keyword."""

    tag: str
    home: str
    keys: str

    @functools.cached_property
    def fields(self) -> dict[str, str]:
        """The field that each key holds."""
        return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in self.keys.split()}

    @functools.cached_property
    def python_class(self) -> type:
        found: type = pkgutil.resolve_name(f"certidyn.{self.home}")
        return found


FIT = "structure system certificate channels rows source notes decimation rivals averaged band actuator"
LINEAR_SYSTEM = (
    "A B C D offset output_offset noise_cov sensor_cov K dt are_states warmup state_mean state_cov disturbance_size "
    "at_rest channels"
)
TOLERANCE = "radius entries gain time_constants dead_time frequency damping response band parameters"
JUMP_SYSTEM = "A B transition offset noise_cov modes dt"

KINDS = (
    # Fits
    Kind("Result", "estimation.results.result:Result", FIT),
    Kind("Actuator", "systems.actuator:Actuator", "kind index values"),
    Kind("Band", "estimation.band:Band", "low high is_confined is_stated unlisted is_continuous"),
    Kind("Channels", "data.trajectory:Channels", "measured inputs are_states dt time_unit disturbances read_options"),
    Kind(
        "ReadOptions",
        "data.read_options:ReadOptions",
        "time setpoints mode tags dt where missing unwrap resample max_gap decimate antialias join separator decimal "
        "date_order "
        "encoding skip_rows sheet variable",
    ),
    Kind(
        "Assessment",
        "estimation.results.assessment:Assessment",
        "scores ranges longest fed_back swing_samples cross_check mode_memory means symptoms changes largest_change "
        "step_band leaves_band bounded spectrum steps remainder remedies stretches lines",
    ),
    Kind(
        "LineSummary",
        "estimation.results.line_summary:LineSummary",
        "frequencies signal error gain phase noise distortion noise_share distortion_share",
    ),
    Kind("Remainder", "estimation.results.remainder:Remainder", "frequencies noise found error"),
    Kind(
        "StepBand",
        "estimation.results.step_band:StepBand",
        "value low high windows grade confidence blocks channels reasons",
    ),
    Kind("RandomSteps", "experiment.random_steps.test:RandomSteps", "signs hold limits sensor_range"),
    Kind("Forecast", "estimation.results.forecast:Forecast", "value low high time confidence channels"),
    Kind("Symptom", "estimation.symptoms:Symptom", "code channel size"),
    Kind("CheckResult", "selection.check.result:CheckResult", "holds answer=summary findings changes scores rows"),
    Kind("Change", "selection.check.result:Change", "kind output input value low high share parameter"),
    Kind("IterativeResult", "estimation.results.iterative:IterativeResult", f"{FIT} convergence fitted"),
    Kind("Score", "estimation.results.scores:Score", "data horizon rmse baseline spread"),
    Kind("CrossCheck", "estimation.spectra:CrossCheck", "compared missed by_setpoints"),
    Kind("BilinearResult", "families.bilinear.result:BilinearResult", FIT),
    Kind("ConstrainedResult", "families.constrained_fit:ConstrainedResult", f"{FIT} constraint converged"),
    Kind("HiddenResult", "families.jump.hidden_fit:HiddenResult", f"{FIT} log_likelihood criteria"),
    Kind("JumpResult", "families.jump.result:JumpResult", FIT),
    Kind("NetworkResult", "families.nonlinear_state_space.result:NetworkResult", FIT),
    Kind("ThermalResult", "families.physical.thermal:ThermalResult", f"{FIT} convergence fitted"),
    Kind("FilterResult", "families.state_space.fit:FilterResult", FIT),
    Kind(
        "TransferFunctionResult",
        "families.transfer_function.result:TransferFunctionResult",
        f"{FIT} convergence fitted discounted ranges",
    ),
    Kind("Convergence", "regression.solvers.descent:Convergence", "converged losses"),
    # Certificates
    Kind("Spread", "guarantees.approximate:Spread", "estimate classical deviations freedom confidence"),
    Kind("Gaussian", "estimation.gaussian:Gaussian", "structure layout channels template spreads confidence"),
    Kind("LinearisedUncertainty", "estimation.linearised:LinearisedUncertainty", "whole point confidence"),
    Kind(
        "RivalTransferFunctions",
        "families.transfer_function.uncertainty:RivalTransferFunctions",
        "outputs levels noise_cov dt warmup rows confidence",
    ),
    Kind(
        "FormDraws",
        "families.transfer_function.uncertainty:FormDraws",
        "paths noise weight centre root draws is_gaussian",
    ),
    Kind("CommitteeDraws", "families.committee.draws:CommitteeDraws", "choices surroundings confidence"),
    Kind("Member", "families.committee.draws:Member", "poles coefficients root"),
    Kind("Surroundings", "families.committee.draws:Surroundings", "levels shifts disturbance noise_cov dt warmup"),
    Kind("SlowMode", "families.linear.slow_mode:SlowMode", "whole plain units pole confidence"),
    Kind("Rivals", "guarantees.uncertainty:Rivals", "members weights confidence"),
    Kind(
        "Certificate",
        "guarantees.certificate:Certificate",
        "grade radius confidence target reasons checks layout estimate scales least_excited region spread "
        "blocks transition",
    ),
    Kind("Check", "guarantees.checks.rules:Check", "name passed p_value biases message"),
    Kind("Ellipsoid", "guarantees.ellipsoid:Ellipsoid", "centre left right left_norm"),
    Kind("Piece", "guarantees.ellipsoid:Piece", "targets ellipsoids"),
    Kind("EllipsoidSet", "guarantees.ellipsoid:EllipsoidSet", "estimate pieces"),
    Kind("Interval", "guarantees.interval:Interval", "value low high"),
    Kind("Term", "regression.layout:Term", "label kind part channel lag"),
    Kind("Layout", "regression.layout:Layout", "terms targets known history blocks target_time"),
    # Structures
    Kind("ARX", "families.arx.structure:ARX", "output_lags input_lags delay offset"),
    Kind("Bilinear", "families.bilinear.structure:Bilinear", "input_term offset"),
    Kind(
        "Features",
        "families.features.structure:Features",
        "degree harmonics period centres width functions of about delays lifted_delays inputs schedule "
        "schedule_degree offset placed",
    ),
    Kind(
        "TransferFunction",
        "families.transfer_function.structure:TransferFunction",
        "poles zeros delay integrator noise parameters offset at_rest input_before iterations",
    ),
    Kind(
        "GreyBox",
        "families.grey_box.structure:GreyBox",
        "ode parameters initial output interpolate substeps warmup iterations restarts noise corrected",
    ),
    Kind("Jump", "families.jump.structure:Jump", "A B modes noise offset"),
    Kind("HiddenJump", "families.jump.structure:HiddenJump", "hidden noise restarts rng offset"),
    Kind("Linear", "families.linear.structure:Linear", "A B offset constraint"),
    Kind(
        "NARX",
        "families.narx.structure:NARX",
        "output_lags input_lags delay degree functions terms focus limits offset",
    ),
    Kind(
        "Nonlinear",
        "families.nonlinear.structure:Nonlinear",
        "activation A B form offset function parameters jacobian method learning_rate iterations burn_in",
    ),
    Kind("StateSpace", "families.state_space.structure:StateSpace", "order delay focus stable drift offset"),
    Kind("Linearised", "estimation.linearised:Linearised", "structure state inputs is_steady"),
    Kind(
        "NonlinearStateSpace",
        "families.nonlinear_state_space.structure:NonlinearStateSpace",
        "order units delay warmup seconds rng progress",
    ),
    Kind("Axis", "families.physical.axis:Axis", "measures parameters noise"),
    Kind("Thermal", "families.physical.thermal:Thermal", "nodes gains parameters noise"),
    Kind("NoisyStates", "families.state_space.structure:NoisyStates", "offset K"),
    # Constraints
    Kind("Sparse", "regression.constraints:Sparse", "terms"),
    Kind("L1Ball", "regression.constraints:L1Ball", "radius"),
    Kind("Subspace", "regression.constraints:Subspace", "basis"),
    Kind("LowRank", "regression.constraints:LowRank", "rank shape"),
    Kind("Penalty", "regression.constraints:Penalty", "norm weight shape"),
    Kind("Projection", "regression.constraints:Projection", "function"),
    # Systems and their parts
    Kind("Activation", "families.activations:Activation", "function derivative slopes name"),
    Kind("BilinearSystem", "families.bilinear.system:BilinearSystem", "A B offset noise_cov dt"),
    Kind(
        "Lifting",
        "families.features.lifting:Lifting",
        "delays about arguments frequencies centres widths functions products",
    ),
    Kind("FeatureSystem", "families.features.system:FeatureSystem", "coefficients terms lifting noise_cov dt"),
    Kind(
        "OdeSystem",
        "families.grey_box.structure:OdeSystem",
        "model inputs spread noise_cov dt correction disturbance shock_cov",
    ),
    Kind("HiddenJumpSystem", "families.jump.hidden_system:HiddenJumpSystem", JUMP_SYSTEM),
    Kind("JumpSystem", "families.jump.system:JumpSystem", JUMP_SYSTEM),
    Kind("NARXSystem", "families.narx.system:NARXSystem", "products coefficients limits inputs noise_cov dt warmup"),
    Kind(
        "NetworkSystem",
        "families.nonlinear_state_space.system:NetworkSystem",
        "M W shifts centre scale limits anchors noise_cov dt warmup",
    ),
    Kind("Factor", "families.narx.terms:Factor", "kind channel lag centre function"),
    Kind("NonlinearSystem", "families.nonlinear_system:NonlinearSystem", "A B activation form offset noise_cov dt"),
    Kind(
        "FunctionSystem", "families.nonlinear_system:FunctionSystem", "function parameters typical inputs noise_cov dt"
    ),
    Kind("LinearSystem", "systems.linear_system:LinearSystem", LINEAR_SYSTEM),
    Kind(
        "DelayedSystem",
        "systems.linear_system:DelayedSystem",
        "core sources lags inputs by_input lead_in continuous is_output_error",
    ),
    Kind("ContinuousSystem", "systems.conversions:ContinuousSystem", "A B C D offset output_offset delay channels"),
    Kind(
        "SampledSystem", "systems.sampled:SampledSystem", "paths inputs level noise_cov dt disturbance warmup channels"
    ),
    Kind("Path", "systems.sampled:Path", "output input A B C D delay level K"),
    Kind("Disturbance", "systems.disturbance:Disturbance", "A C K"),
    Kind("Parameter", "systems.parameters:Parameter", "name value low high"),
    # Plans and designs
    Kind(
        "Design",
        "experiment.design.result:Design",
        "waveform level feedback criterion information achieved gap speedup channels steps notes "
        "goal samples controller",
    ),
    Kind(
        "Plan",
        "experiment.plan.result:Plan",
        "goal necessary expected certified grade dt time_unit notes uncertainty best_possible",
    ),
    Kind("Accuracy", "experiment.plan.result:Accuracy", "measure samples necessary expected certified grade notes"),
    # Monitors
    Kind(
        "Checkpoint",
        "experiment.monitor.checkpoint:Checkpoint",
        "channels structure sequential count recorded examined due run_start measured inputs modes mode_values "
        "standing factor pending change history",
    ),
    Kind("PlantChange", "experiment.monitor.change:PlantChange", "since finding"),
    Kind(
        "Standing", "experiment.monitor.demand:Standing", "samples rows shortfall projected failed obstacle grade goal"
    ),
    Kind("ChernoffRule", "experiment.monitor.chernoff:ChernoffRule", "alpha mu"),
    Kind(
        "Monitor",
        "experiment.monitor.monitor:Monitor",
        "structure tolerance confidence noise_cov sensor_noise input_noise rule checkpoint",
    ),
    Kind("BlockState", "experiment.monitor.sequential:BlockState", "record evidence checks"),
    Kind(
        "Sequential",
        "experiment.monitor.sequential:Sequential",
        "blocks switches growth looks looked_at shortfall projected obstacle grade",
    ),
    Kind(
        "Tolerance",
        "experiment.monitor.tolerance:Tolerance",
        TOLERANCE,
    ),
    Kind(
        "Evidence",
        "guarantees.checks.evidence:Evidence",
        "frame batches counts probes score information probe_squares powers overshoots distant slow",
    ),
    Kind("Frame", "guarantees.checks.frame:Frame", "forward back whitener coefficients rank"),
    Kind("Record", "guarantees.grading:Record", "layout head tail"),
    Kind("Statistics", "regression.statistics:Statistics", "count root low high origin first_move has_constant"),
    # Controllers
    Kind(
        "Controller",
        "control.lqr.controller:Controller",
        "system channels K K_integral setpoint limits grade cost cost_bound reasons margins samples_needed levels "
        "plants held signals",
    ),
    Kind(
        "MPC",
        "control.mpc.controller:MPC",
        "system channels setpoint course limits rate bounds spans speed calm peak peak_bound confidence grade reasons "
        "levels plants held signals covariance",
    ),
    Kind("Margins", "control.loop:Margins", "gain_low gain_high phase"),
    Kind("SafeGain", "control.lqr.safe_gain:SafeGain", "Q R excess"),
    Kind(
        "PID",
        "control.pid.controller:PID",
        "system channels tuned others setpoint_weight feedforward setpoint limits sensitivity confidence "
        "exact_load_error grade reasons levels plants spans held signals",
    ),
    Kind(
        "Multiloop",
        "control.pid.multiloop:Multiloop",
        "system channels loops peak stable drawn relative_gain suggested setpoint limits grade reasons levels plants "
        "held signals",
    ),
    Kind(
        "Schedule",
        "control.pid.schedule:Schedule",
        "system channels at loops steady peak stable drawn setpoint limits grade reasons levels plants held signals",
    ),
    Kind("SafePID", "control.pid.safe_pid:SafePID", f"{TOLERANCE} sensitivity excess derivative output input"),
    Kind("PIDSettings", "control.pid.settings:Settings", "kp ti td filter_time measurement_filter"),
    Kind(
        "PIDTrial",
        "control.pid.trial:Trial",
        "name settings peak gain_margin lower_gain_margin phase_margin delay_margin load_error noise stable drawn "
        "crossover exposure",
    ),
    Kind("Observer", "control.observer.observer:Observer", "result track memory"),
    Kind("ObserverMemory", "control.observer.observer:Memory", "filters weights excess history modes position"),
    Kind("Feedforward", "control.pid.feedforward:Feedforward", "gain lead lag delay"),
)
BY_TAG = {kind.tag: kind for kind in KINDS}
_BY_HOME = {f"certidyn.{kind.home}": kind for kind in KINDS}


def kind_of(python_class: type) -> Kind | None:
    """The kind under which objects of exactly this class are saved, if they can be."""
    return _BY_HOME.get(f"{python_class.__module__}:{python_class.__qualname__}")
