#!/bin/sh
# Install Label Studio in FOLDER, unless it is there already, and serve it on localhost until interrupted.
# Its projects and accounts are kept in DATA, which is FOLDER/data by default.
set -eu
folder=${1:?"usage: $0 FOLDER [PORT [DATA]]"}
port=${2:-8080}
data=${3:-$folder/data}

if [ ! -x "$folder/env/bin/label-studio" ]; then
    python3 -m venv "$folder/env"
    "$folder/env/bin/pip" install label-studio==1.23.2
fi

# The prefixed names win over the plain ones. Error reporting has no switch: an empty address turns it off.
export LABEL_STUDIO_COLLECT_ANALYTICS=false
export LABEL_STUDIO_LATEST_VERSION_CHECK=false
export LABEL_STUDIO_SENTRY_DSN=
export LABEL_STUDIO_FRONTEND_SENTRY_DSN=
export LABEL_STUDIO_FEATURE_FLAGS_OFFLINE=true
export LABEL_STUDIO_BASE_DATA_DIR="$data" XDG_CONFIG_HOME="$data/config" XDG_DATA_HOME="$data/share"

mkdir -p "$data"
exec "$folder/env/bin/label-studio" start --no-browser --internal-host 127.0.0.1 --port "$port"
