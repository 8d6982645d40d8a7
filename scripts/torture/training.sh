# A config's training, under its agent. The lock is held until it and all that it has started have gone.
n=${1#--n=}
exec 9> "locks/$n"
flock --nonblock 9 || echo "overlap $n $$ $WORKER" >> ledger
if [ $((n % 10)) = 0 ]; then
    exec "$PYTHON" "${0%.sh}.py" "$n"
fi
echo "start $n $$ $WORKER" >> ledger
sleep "0.$((n % 4))"
echo "finish $n $$ $WORKER" >> ledger
