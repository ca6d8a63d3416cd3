#!/bin/sh
# What the demo's guest does between boot and power-off.
mkdir /srv/notes /srv/aliases
chmod 600 /secret.txt
echo "booted at $(date)" >/var/log/messages

taskd

echo "What an administrator finds afterwards:"
echo "  files in /tmp, /var/log and /srv/notes: $(find /tmp /var/log /srv/notes -type f | wc -l)"
echo "  /bin/ls says: $(/bin/ls /root)"
