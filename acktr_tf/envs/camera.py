"""Fast rendering of a Gymnasium MuJoCo environment, legible at a low resolution."""

import collections
import copy
import dataclasses
import functools
import hashlib
import pathlib
import weakref

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import mujoco_env

from acktr_tf.envs import gl
from acktr_tf.errors import UsageError

RED, GREEN, BLUE = (1, 0, 0), (0, 1, 0), (0.1, 0.3, 1)
YELLOW, CYAN, MAGENTA = (1, 1, 0), (0, 1, 1), (1, 0, 1)
WHITE, ORANGE, GREY = (1, 1, 1), (1, 0.5, 0), (0.3, 0.3, 0.3)
_PALETTE = (WHITE, RED, YELLOW, MAGENTA, GREEN, BLUE, CYAN, ORANGE)

_MAX_LOW_QUALITY_SIZE = 100


@dataclasses.dataclass(frozen=True, kw_only=True)
class View:
    """A task's orthographic camera and render style. Lengths are in metres."""

    span: float  # The width and height of the image.
    centre: tuple[float, float, float] = (0, 0, 0)
    tracked_axes: tuple[bool, bool, bool] = (False, False, False)  # Follows the centre of mass.
    azimuth: float = 90
    elevation: float = 0
    floor_period: float = 0  # Above twice the largest displacement per step, to avoid aliasing.
    restyle: bool = True  # If False, the model keeps its style and the fields below are unused.
    min_radius: float = 0  # Limbs of a smaller radius are drawn with this one.
    radii: dict[str, float] = dataclasses.field(default_factory=dict)  # By geom.
    colours: dict[str, tuple[float, float, float]] = dataclasses.field(default_factory=dict)
    rear_geoms: tuple[str, ...] = ()  # Drawn behind the geoms that they intersect.


_X, _XY = (True, False, False), (True, True, False)
_UPRIGHT = View(span=1.9, centre=(0, 0, 0.73), tracked_axes=_X, floor_period=0.5, min_radius=0.07)
_HUMANOID = View(
    span=2.1, centre=(0, 0, 0.7), tracked_axes=_XY, azimuth=120, elevation=-25, floor_period=1
)
_FAR_LEG = ("thigh_left_geom", "leg_left_geom", "foot_left_geom")

# By the name of Gymnasium's model file.
_VIEWS = {
    "ant": View(
        span=2.7,
        centre=(0, 0, 0.4),
        tracked_axes=_XY,
        elevation=-50,
        floor_period=1.5,
        min_radius=0.1,
    ),
    "half_cheetah": View(
        span=2, centre=(-0.05, 0, 0.72), tracked_axes=_X, floor_period=1.5, min_radius=0.065
    ),
    "hopper": _UPRIGHT,
    "humanoid": _HUMANOID,
    "humanoidstandup": _HUMANOID,
    "inverted_double_pendulum": View(span=2.3, centre=(0, 0, 0.5), min_radius=0.07),
    "inverted_pendulum": View(span=2.2, centre=(0, 0, 0.3), min_radius=0.1),
    "pusher": View(
        span=1.4, centre=(0.35, -0.3, -0.1), azimuth=270, elevation=-65, min_radius=0.03
    ),
    "reacher": View(
        span=0.47,
        elevation=-90,
        min_radius=0.014,
        # The target is the widest, so that it still shows with the fingertip on it.
        radii={"target": 0.036, "fingertip": 0.024},
        colours={"link0": BLUE, "link1": CYAN, "fingertip": GREEN, "target": RED},
        rear_geoms=("target",),
    ),
    "swimmer": View(span=3.6, tracked_axes=_XY, elevation=-90, floor_period=1, min_radius=0.14),
    "walker2d": dataclasses.replace(
        _UPRIGHT,
        min_radius=0.055,
        # The far leg is the wider, so that the near one never hides it.
        radii={"torso_geom": 0.09} | dict.fromkeys(_FAR_LEG, 0.09),
        rear_geoms=_FAR_LEG,
    ),
}


class Camera:
    """Renders square RGB images of `env`, without modifying it."""

    def __init__(self, env: gym.Env, size: int) -> None:
        if not isinstance(env.unwrapped, mujoco_env.MujocoEnv):
            name = env.spec.id if env.spec else type(env.unwrapped).__name__
            raise UsageError(
                f"{name} is not a MuJoCo task. Pixels need one, such as Reacher-v5 or Walker2d-v5."
            )
        self._env = env.unwrapped
        self._key = (_hash_model(self._env.model), size)
        if self._key not in _renderers:
            _renderers[self._key] = _Renderer(self._env.model, _get_view(self._env), size)
        _reference_counts[self._key] += 1
        self._finalizer = weakref.finalize(self, _release_renderer, self._key)

    def frame(self) -> np.ndarray:
        """Returns the current pose as uint8 [size, size, 3]."""
        if not self._finalizer.alive:
            raise UsageError("This camera is closed. Create a new one.")
        return _renderers[self._key].render_frame(self._env.data)

    def close(self) -> None:
        """Frees OpenGL's resources, unless another camera shares them."""
        self._finalizer()


class _Renderer:
    """A restyled copy of a model and what OpenGL needs to draw it. No frame affects the next."""

    def __init__(self, model: mujoco.MjModel, view: View, size: int) -> None:
        self._view = view
        self._model = model = copy.copy(model)
        _set_quality(model, size)
        if view.restyle:
            _restyle_bodies(model, view)
        self._floor = _configure_floor(model, view) if view.floor_period else None
        self._data = mujoco.MjData(model)
        self._camera = _configure_camera(model, view)
        self._option = mujoco.MjvOption()
        self._option.sitegroup[:] = self._option.tendongroup[:] = 0
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom + 100)
        self._scene.flags[:] = 0  # No shadows, reflections, sky or haze.
        self._scene.flags[mujoco.mjtRndFlag.mjRND_CULL_FACE] = 1
        self._viewport = mujoco.MjrRect(0, 0, 2 * size, 2 * size)
        self._pixels = np.empty((2 * size, 2 * size, 3), np.uint8)
        self._gl = gl.create_context()
        with self._gl.as_current():
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
            mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def render_frame(self, source: mujoco.MjData) -> np.ndarray:
        self._copy_pose(source)
        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._option, None, self._camera, categories, self._scene
        )
        with self._gl.as_current():
            mujoco.mjr_render(self._viewport, self._scene, self._context)
            mujoco.mjr_readPixels(self._pixels, None, self._viewport, self._context)
        return _downsample_and_flip(self._pixels)

    def free(self) -> None:
        with self._gl.as_current():
            self._context.free()
        self._gl.free()

    def _copy_pose(self, source: mujoco.MjData) -> None:
        # After a step, the geoms' positions in `source` lag behind qpos. Updating them there would
        # change the rewards of Ant and Humanoid, which read them.
        data, view = self._data, self._view
        data.qpos = source.qpos
        if self._model.nmocap:
            data.mocap_pos, data.mocap_quat = source.mocap_pos, source.mocap_quat
        mujoco.mj_fwdKinematics(self._model, data)
        tracked_position = data.subtree_com[0] * view.tracked_axes
        self._camera.lookat = tracked_position + view.centre
        if self._floor is not None:
            # A small floor that jumps by whole periods looks unbounded. The model's ends at 40 m.
            floor_offset = np.rint(tracked_position / view.floor_period) * view.floor_period
            data.geom_xpos[self._floor] = self._model.geom_pos[self._floor] + floor_offset


# Cameras of one size on equal models share a renderer, and so one OpenGL context.
_renderers: dict[tuple[bytes, int], _Renderer] = {}
_reference_counts: collections.Counter[tuple[bytes, int]] = collections.Counter()


def _hash_model(model: mujoco.MjModel) -> bytes:
    buffer = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return hashlib.sha256(buffer.data).digest()


def _release_renderer(key: tuple[bytes, int]) -> None:
    """Runs once for each camera: when it is closed or collected, or else at exit."""
    _reference_counts[key] -= 1
    if not _reference_counts[key]:
        _renderers.pop(key).free()


def _downsample_and_flip(pixels: np.ndarray) -> np.ndarray:
    """Averages 2×2 blocks of OpenGL's bottom-up image, so that moves of under a pixel show.

    This is faster than multisampling in software, and takes a third of the time of Pillow's reduce.
    """
    row_sums = np.add(pixels[::2], pixels[1::2], dtype=np.uint16).ravel()
    block_sums = (row_sums[:-3] + row_sums[3:]).take(_compute_block_indices(len(pixels) // 2))
    return (block_sums >> 2).astype(np.uint8)


@functools.cache
def _compute_block_indices(size: int) -> np.ndarray:
    return np.arange(size * 2 * size * 3).reshape(size, 2 * size, 3)[::-1, ::2].copy()


def _get_view(env: mujoco_env.MujocoEnv) -> View:
    path = pathlib.Path(env.fullpath)
    name = path.stem.removesuffix("_v5")
    if name in _VIEWS and path.parent.parent == pathlib.Path(mujoco_env.__file__).parent:
        return _VIEWS[name]
    data = mujoco.MjData(env.model)
    mujoco.mj_fwdKinematics(env.model, data)
    distances = np.linalg.norm(data.geom_xpos - data.subtree_com[0], axis=1)
    bounding_radius = (distances + env.model.geom_rbound)[env.model.geom_bodyid > 0].max()
    return View(
        span=2.4 * bounding_radius, tracked_axes=(True, True, True), elevation=-30, restyle=False
    )


def _set_quality(model: mujoco.MjModel, size: int) -> None:
    quality, light = model.vis.quality, model.vis.headlight
    quality.offsamples = quality.shadowsize = 0
    quality.numquads = 1
    quality.numslices, quality.numstacks = (8, 2) if size <= _MAX_LOW_QUALITY_SIZE else (20, 10)
    model.vis.global_.offwidth = model.vis.global_.offheight = 2 * size
    model.light_active[:] = 0
    light.active, light.ambient, light.diffuse, light.specular = 1, [0.6] * 3, [0.45] * 3, [0] * 3


def _restyle_bodies(model: mujoco.MjModel, view: View) -> None:
    """Gives each body a bright colour of its own, on black, and widens thin limbs."""
    rounded_types = (mujoco.mjtGeom.mjGEOM_CAPSULE, mujoco.mjtGeom.mjGEOM_SPHERE)
    model.geom_matid[model.geom_bodyid > 0] = -1
    model.geom_sameframe[:] = 0  # Otherwise MuJoCo ignores a change of geom_pos.
    for geom in map(model.geom, range(model.ngeom)):
        if geom.bodyid == 0:
            geom.rgba = (*GREY, geom.name == "rail")
            continue
        geom.rgba = (*view.colours.get(geom.name, _PALETTE[(geom.bodyid[0] - 1) % 8]), 1)
        if mujoco.mjtGeom(geom.type[0]) in rounded_types:
            geom.size[0] = view.radii.get(geom.name, max(geom.size[0], view.min_radius))
            # Equal radii would cause z-fighting at the joint where two colours meet.
            geom.size[0] *= 1 + 0.04 * (geom.bodyid[0] % 2)
        if geom.name in view.rear_geoms:
            geom.pos += (0, 0, -0.1) if view.elevation == -90 else (0, 0.3, 0)


def _configure_floor(model: mujoco.MjModel, view: View) -> int:
    """Gives the floor a sinusoidal texture, in which a shift of 0.1 pixels is still visible."""
    floor, texture = model.geom("floor"), model.texture("texplane")
    wave_x = 0.5 + 0.5 * np.sin(np.linspace(0, 2 * np.pi, texture.width[0], endpoint=False))
    wave_y = 0.5 + 0.5 * np.sin(np.linspace(0, 2 * np.pi, texture.height[0], endpoint=False))
    periods = 2 * np.ceil(1.5 * view.span / view.floor_period)
    floor.size = periods * view.floor_period / 2
    floor.rgba = 1
    if view.elevation == 0:
        # Seen from the side a floor is a line, so rotate it into a band below the feet.
        floor.size[1], floor.pos, floor.quat = 0.25, (0, 0.5, -0.25), (0.5**0.5, 0.5**0.5, 0, 0)
        texture.data[:] = 220 * wave_x[None, :, None]
    else:
        texture.data[:] = wave_x[None, :, None] * (70, 50, 20) + wave_y[:, None, None] * (0, 25, 70)
    material = model.material(floor.matid[0])
    material.texrepeat, material.texuniform = 2 * floor.size[:2] / view.floor_period, 0
    return floor.id


def _configure_camera(model: mujoco.MjModel, view: View) -> mujoco.MjvCamera:
    camera = mujoco.MjvCamera()
    camera.azimuth, camera.elevation, camera.distance = view.azimuth, view.elevation, 3 * view.span
    camera.orthographic = model.vis.global_.orthographic = 1
    model.vis.global_.fovy = np.degrees(2 * np.arctan(view.span / 2 / camera.distance))
    model.stat.extent = view.span  # The unit of the clipping distances.
    model.vis.map.znear, model.vis.map.zfar = 0.1, 10
    return camera
