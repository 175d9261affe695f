# Where the project's tools come from, and where they go. Sourced by setup and env.

conda_tool=
if [ "${TENON_PACKAGES:-}" != system ]; then
  conda_tool=$(command -v micromamba || command -v mamba || command -v conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tenon
tools=${TENON_TOOLS:-$cache/tools}/$([ -n "$conda_tool" ] && echo conda || echo system)
conda_prefix=$tools/prefix
ffmpeg_prefix=$tools/ffmpeg # apart, since it brings its own Vulkan loader, OpenVINO and much else
venv=$tools/venv
